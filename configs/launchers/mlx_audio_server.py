"""mlx-audio's server, with one snapshot loaded before the port opens, and `GET /allocator` added.

Run it with the Python of your mlx-audio environment; it imports nothing of campaign's. Written for mlx-audio 0.5.8.
"""

import argparse
import os
import sys
import threading
import traceback
from pathlib import Path

NEEDED = ("app", "get_inference_broker", "ModelLoadExecutionAdapter", "TTSExecutionAdapter")


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True, help="a snapshot's folder, spelled as requests will spell it")
    parser.add_argument("--port", type=int, required=True)
    parser.add_argument("--cache-limit-bytes", type=int, help="for MLX's freed buffers; 0 keeps none; default: MLX's")
    arguments = parser.parse_args()
    if not Path(arguments.model).is_dir():  # a repository's name would load whichever revision is cached
        parser.error(f"--model: there is no folder {arguments.model}; give a downloaded snapshot")
    if (arguments.cache_limit_bytes or 0) < 0:
        parser.error("--cache-limit-bytes: should be 0 or more")
    return arguments


def exit_with_thread(failure: threading.ExceptHookArgs) -> None:
    """Without its inference worker, the server would accept requests and never answer them."""
    traceback.print_exception(failure.exc_value)
    print(f"a thread of mlx-audio died: {failure.exc_value}", file=sys.stderr, flush=True)
    os._exit(1)


def preload(mx, server, model: str, cache_limit_bytes: int | None) -> None:
    """On the inference worker, because MLX's default streams belong to a thread."""

    class Preload(server.ModelLoadExecutionAdapter):
        def run_serial(self, request):
            if cache_limit_bytes is not None:
                mx.set_cache_limit(cache_limit_bytes)
            super().run_serial(request)

    broker = server.get_inference_broker()
    broker.register_adapter("preload", Preload())
    result = broker.submit(endpoint_kind="preload", model_name=model, payload=None).result_queue.get()
    if result.kind == "error":
        sys.exit(f"mlx-audio could not load {model} offline: {result.error}")


def report_peaks(mx, server) -> None:
    """The worker has three ways to begin generating. Requests that share a batch share its peak."""

    class PeakPerGeneration(server.TTSExecutionAdapter):
        def run_serial(self, request):
            mx.reset_peak_memory()
            super().run_serial(request)

        def run_batch(self, requests):
            mx.reset_peak_memory()
            super().run_batch(requests)

        def create_continuous_batch_session(self, request):
            mx.reset_peak_memory()
            return super().create_continuous_batch_session(request)

    server.get_inference_broker().register_adapter("tts", PeakPerGeneration())

    @server.app.get("/allocator")
    async def allocator():
        return {"peak_bytes": mx.get_peak_memory()}


def main() -> None:
    arguments = parse_arguments()
    os.environ.update(HF_HUB_OFFLINE="1", TRANSFORMERS_OFFLINE="1")  # read once, on import
    try:
        import mlx.core as mx
        import uvicorn
        from mlx_audio import server
    except ImportError as error:
        sys.exit(f"{sys.executable} cannot import mlx-audio's server ({error}); install 'mlx-audio[server,tts]==0.5.8'")
    if missing := [name for name in NEEDED if not hasattr(server, name)]:
        sys.exit(f"this mlx-audio's server has no {missing[0]}; install 'mlx-audio[server,tts]==0.5.8'")
    threading.excepthook = exit_with_thread
    preload(mx, server, arguments.model, arguments.cache_limit_bytes)
    report_peaks(mx, server)
    uvicorn.run(server.app, host="127.0.0.1", port=arguments.port)


if __name__ == "__main__":
    main()
