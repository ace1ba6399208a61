// Plays clips that were fetched whole beforehand, so that neither side of a pair starts sooner than the other.

let context, sounding;

export function stop() {
  sounding?.source.stop();
  sounding = undefined;
}

export class Clip {
  wasHeard = false;

  static async of(response) {
    context ??= new AudioContext();
    return Object.assign(new Clip(), { buffer: await context.decodeAudioData(await response.arrayBuffer()) });
  }

  get isPlaying() {
    return sounding?.clip === this;
  }

  get fraction() {
    return this.isPlaying ? (context.currentTime - sounding.zero) / this.buffer.duration : 0;
  }

  play(fraction = 0) {
    stop();
    context.resume();
    const source = new AudioBufferSourceNode(context, { buffer: this.buffer });
    const offset = fraction * this.buffer.duration;
    source.onended = () => {
      if (sounding?.source === source) sounding = undefined;
    };
    source.connect(context.destination);
    source.start(0, offset);
    sounding = { clip: this, source, zero: context.currentTime - offset };
    this.wasHeard = true;
  }
}
