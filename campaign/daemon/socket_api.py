"""The HTTP API on the Unix socket. A request holds a command, so none of this is ever served on a port."""

from collections.abc import Callable

from fastapi import FastAPI, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, Field

from campaign._version import __version__
from campaign.daemon.client import secret_proofs
from campaign.daemon.models import Entrants, Job, Schedule, Status, Submitted
from campaign.daemon.service import DaemonService
from campaign.daemon.timetable import Timetable
from campaign.execution.request import RunRequest
from campaign.support.errors import CampaignError, NotFound


class Submission(BaseModel, frozen=True, extra="forbid"):
    orders: list[RunRequest] = Field(min_length=1, description="Frozen arms, as `campaign submit` makes them.")
    timing: Timetable | None = None
    rivals: Entrants | None = Field(None, description="With these, the new jobs are one qualification.")
    nonce: str = ""
    secret_proofs: dict[str, str] = Field({}, description="By name, an HMAC of the caller's value. Not stored.")


def build_socket_app(service: DaemonService, stop: Callable[[], None]) -> FastAPI:
    app = FastAPI(title="campaign daemon", version=__version__, docs_url=None, redoc_url=None)  # those pages need a CDN

    @app.exception_handler(CampaignError)
    def refuse(_: Request, error: CampaignError) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 404 if isinstance(error, NotFound) else 409)

    @app.get("/v1/status")
    def status() -> Status:
        return service.status()

    @app.post("/v1/jobs")
    def submit(submission: Submission) -> Submitted:
        ours = secret_proofs(submission.secret_proofs, submission.nonce)
        differing = [name for name, proof in submission.secret_proofs.items() if ours.get(name) != proof]
        submitted = service.submit(submission.orders, submission.timing, submission.rivals)
        return submitted.model_copy(update={"differing_secrets": differing})

    @app.get("/v1/jobs/{name}")
    def find(name: str) -> Job | Schedule:
        """A job or a schedule. A one-off schedule that has fired stands for its job."""
        return service.find(name)

    @app.post("/v1/jobs/{name}/cancel")
    def cancel(name: str) -> Job | Schedule:
        return service.cancel(name)

    @app.post("/v1/pause")
    def pause() -> Status:
        """Start no more jobs. The running one goes on."""
        service.set_paused(True)
        return service.status()

    @app.post("/v1/resume")
    def resume() -> Status:
        service.set_paused(False)
        return service.status()

    @app.post("/v1/stop")
    def stop_daemon() -> Status:
        """End the daemon. The running job goes on, and the queue is kept."""
        stop()
        return service.status()

    return app
