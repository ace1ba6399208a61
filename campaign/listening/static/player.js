// Plays clips that were fetched whole beforehand, so that neither side of a pair starts sooner than the other.

let context, playing;

export function stop() {
  playing?.source.stop();
  playing = undefined;
}

export class Clip {
  wasHeard = false;

  static async of(response) {
    context ??= new AudioContext();
    return Object.assign(new Clip(), { buffer: await context.decodeAudioData(await response.arrayBuffer()) });
  }

  get isPlaying() {
    return playing?.clip === this;
  }

  get fraction() {
    return this.isPlaying ? (context.currentTime - playing.startedAt) / this.buffer.duration : 0;
  }

  play(fraction = 0) {
    stop();
    context.resume();
    const source = new AudioBufferSourceNode(context, { buffer: this.buffer });
    const offset = fraction * this.buffer.duration;
    source.onended = () => {
      if (playing?.source === source) playing = undefined;
    };
    source.connect(context.destination);
    source.start(0, offset);
    playing = { clip: this, source, startedAt: context.currentTime - offset };
    this.wasHeard = true;
  }
}
