// Plays clips that were fetched whole beforehand, so that neither side of a pair starts sooner than the other.

const BEFORE_S = 0.8; // of a flagged moment, so that the ear has caught up when it comes
const AFTER_S = 0.6;
const FADE_S = 0.12;
const BETWEEN_S = 0.4;

let context, playing;

export function stop() {
  for (const { source } of playing?.parts ?? []) source.stop();
  playing = undefined;
}

// The stretches of a clip that hold these moments, in order, with those that touch made one.
function stretchesAround(moments, duration) {
  const stretches = [];
  for (const [start, end] of [...moments].sort(([one], [other]) => one - other)) {
    const [from, to] = [Math.max(0, start - BEFORE_S), Math.min(duration, end + AFTER_S)];
    const last = stretches.at(-1);
    if (last && from <= last[1] + BETWEEN_S) last[1] = Math.max(last[1], to);
    else stretches.push([from, to]);
  }
  return stretches;
}

export class Clip {
  wasHeard = false;

  static async of(response) {
    context ??= new AudioContext();
    return Object.assign(new Clip(), { buffer: await context.decodeAudioData(await response.arrayBuffer()) });
  }

  // What was asked for, while that is playing.
  get playing() {
    return playing?.clip === this ? playing.name : null;
  }

  get fraction() {
    const part = this.playing && playing.parts.findLast(({ at }) => at <= context.currentTime);
    return part ? Math.min(part.from + context.currentTime - part.at, part.to) / this.buffer.duration : 0;
  }

  play(fraction = 0) {
    this.#start("all", [[fraction * this.buffer.duration, this.buffer.duration]]);
  }

  // Plays each moment in turn, from just before it. A moment is its start and its end, in seconds.
  playAround(name, moments) {
    this.#start(name, stretchesAround(moments, this.buffer.duration));
  }

  #start(name, stretches) {
    stop();
    context.resume();
    let next = context.currentTime;
    const parts = stretches.map(([from, to]) => {
      const at = next;
      next += to - from + BETWEEN_S;
      return { source: this.#schedule(at, from, to), at, from, to };
    });
    parts.at(-1).source.onended = () => {
      if (playing?.parts === parts) playing = undefined;
    };
    playing = { clip: this, name, parts };
    this.wasHeard = true;
  }

  // Our own cuts are faded, or they would be heard as defects. The clip's own ends are left as they are.
  #schedule(at, from, to) {
    const source = new AudioBufferSourceNode(context, { buffer: this.buffer });
    const fader = new GainNode(context);
    const end = at + to - from;
    if (from > 0) fader.gain.setValueAtTime(0, at).linearRampToValueAtTime(1, at + FADE_S);
    if (to < this.buffer.duration) fader.gain.setValueAtTime(1, end - FADE_S).linearRampToValueAtTime(0, end);
    source.connect(fader).connect(context.destination);
    source.start(at, from, to - from);
    return source;
  }
}
