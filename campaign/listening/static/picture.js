// Draws a clip: its waveform, and under that its spectrogram.

const WINDOW = 1024; // about 20 ms, at the rate at which browsers decode
const [LOWEST_HZ, HIGHEST_HZ] = [60, 11000];
const RANGE_DB = 75;
const WAVEFORM_SHARE = 0.35;
// From silent to loud. The picture is dark in both colour schemes.
const COLOURS = [
  [12, 15, 24],
  [28, 52, 110],
  [40, 140, 160],
  [240, 245, 215],
];

const sequence = (length, valueAt) => Float32Array.from({ length }, (_, index) => valueAt(index));
const HANN = sequence(WINDOW, (index) => Math.sin((Math.PI * index) / WINDOW) ** 2);
const COSINES = sequence(WINDOW / 2, (index) => Math.cos((2 * Math.PI * index) / WINDOW));
const SINES = sequence(WINDOW / 2, (index) => -Math.sin((2 * Math.PI * index) / WINDOW));
const REVERSED = sequence(WINDOW, (index) => parseInt([...(WINDOW + index).toString(2)].reverse().join(""), 2) >> 1);

// The power at each frequency of the window around a sample, by a radix-2 FFT.
function spectrumAt(samples, middle) {
  const real = REVERSED.map((index) => (samples[middle - WINDOW / 2 + index] ?? 0) * HANN[index]);
  const imaginary = new Float32Array(WINDOW);
  for (let half = 1; half < WINDOW; half *= 2)
    for (let even = 0; even < WINDOW; even++) {
      if (even & half) continue;
      const odd = even + half;
      const turn = ((even % half) * WINDOW) / (2 * half);
      const across = real[odd] * COSINES[turn] - imaginary[odd] * SINES[turn];
      const up = real[odd] * SINES[turn] + imaginary[odd] * COSINES[turn];
      real[odd] = real[even] - across;
      imaginary[odd] = imaginary[even] - up;
      real[even] += across;
      imaginary[even] += up;
    }
  return real.subarray(0, WINDOW / 2).map((value, bin) => value ** 2 + imaginary[bin] ** 2);
}

const largest = (values, least) => values.reduce((one, other) => Math.max(one, other), least);

function colourOf(share) {
  const place = Math.max(0, share) * (COLOURS.length - 1);
  const below = Math.min(Math.floor(place), COLOURS.length - 2);
  return COLOURS[below].map((value, channel) => value + (COLOURS[below + 1][channel] - value) * (place - below));
}

// The rows are spaced by the square root of the frequency. Each shows its loudest bin, so a thin whistle is not lost.
function spectrogram(samples, rate, width, height) {
  const binAt = (row) => Math.round(((LOWEST_HZ + HIGHEST_HZ * (1 - row / height) ** 2) * WINDOW) / rate);
  const columns = Array.from({ length: width }, (_, column) => {
    const powers = spectrumAt(samples, Math.round(((column + 0.5) * samples.length) / width));
    return sequence(height, (row) => largest(powers.subarray(binAt(row + 1), binAt(row) + 1), 0));
  });
  const loudest = columns.reduce((most, column) => largest(column, most), 1e-3);
  const image = new ImageData(width, height);
  columns.forEach((powers, column) =>
    powers.forEach((power, row) => {
      const colour = colourOf(1 + (10 * Math.log10(power / loudest)) / RANGE_DB);
      image.data.set([...colour, 255], 4 * (row * width + column));
    }),
  );
  return image;
}

function drawWaveform(pen, samples, width, height) {
  pen.fillStyle = `rgb(${COLOURS[0]})`;
  pen.fillRect(0, 0, width, height);
  pen.fillStyle = "#9fd0e8";
  const peaks = sequence(width, (column) => {
    const [from, to] = [column, column + 1].map((edge) => Math.floor((edge * samples.length) / width));
    return largest(samples.subarray(from, to).map(Math.abs), 0);
  });
  const scale = (height - 4) / largest(peaks, 0.05);
  peaks.forEach((peak, column) => pen.fillRect(column, (height - peak * scale - 1) / 2, 1, peak * scale + 1));
}

export function drawClip(canvas, buffer) {
  const { width, height } = canvas;
  const [pen, samples] = [canvas.getContext("2d"), buffer.getChannelData(0)];
  const top = Math.round(height * WAVEFORM_SHARE);
  drawWaveform(pen, samples, width, top);
  pen.putImageData(spectrogram(samples, buffer.sampleRate, width, height - top), 0, top);
}
