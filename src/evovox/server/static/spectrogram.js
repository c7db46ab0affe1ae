// Draws a WAV file's spectrogram from one short frame per column, so that a long file is never fully decoded.
const SPECTROGRAM = { columnCount: 420, rowCount: 100, maxHz: 16000, dynamicRangeDb: 85, frameSeconds: 0.008 };
const WAVE_FORMAT_IEEE_FLOAT = 3;
const WAVE_FORMAT_EXTENSIBLE = 0xfffe;

async function readWavHeader(wav) {
  const view = new DataView(await wav.slice(0, 1 << 20).arrayBuffer());
  const format = {};
  for (let offset = 12; offset + 8 <= view.byteLength; ) {
    const chunkId = String.fromCharCode(...new Uint8Array(view.buffer, offset, 4));
    const chunkBytes = view.getUint32(offset + 4, true);
    offset += 8;
    if (chunkId === "fmt ") {
      const isExtensible = view.getUint16(offset, true) === WAVE_FORMAT_EXTENSIBLE;
      format.isFloat = view.getUint16(isExtensible ? offset + 24 : offset, true) === WAVE_FORMAT_IEEE_FLOAT;
      format.channelCount = view.getUint16(offset + 2, true);
      format.rate = view.getUint32(offset + 4, true);
      format.sampleBytes = view.getUint16(offset + 14, true) / 8;
    }
    if (chunkId === "data") return { ...format, dataOffset: offset };
    offset += chunkBytes + (chunkBytes % 2);
  }
}

// Returns the windowed sum of all channels.
async function readFrame(wav, header, startSeconds) {
  const { channelCount, sampleBytes } = header;
  const samples = new Float32Array(Math.round(SPECTROGRAM.frameSeconds * header.rate));
  const offset = header.dataOffset + Math.floor(startSeconds * header.rate) * channelCount * sampleBytes;
  const view = new DataView(await wav.slice(offset, offset + samples.length * channelCount * sampleBytes).arrayBuffer());
  for (let i = 0; (i + 1) * sampleBytes <= view.byteLength; i++) {
    let value = view.getInt16((i + 1) * sampleBytes - 2, true) / 32768; // the 16 most significant bits
    if (header.isFloat) value = sampleBytes === 4 ? view.getFloat32(4 * i, true) : view.getFloat64(8 * i, true);
    samples[Math.floor(i / channelCount)] += value;
  }
  return samples.map((value, i) => value * Math.sin((Math.PI * i) / samples.length) ** 4);
}

// The Goertzel algorithm, whose state is s[n-1] and s[n-2].
function computeLevelDb(samples, cyclesPerSample) {
  const coefficient = 2 * Math.cos(2 * Math.PI * cyclesPerSample);
  let [s1, s2] = [0, 0];
  for (const sample of samples) [s1, s2] = [sample + coefficient * s1 - s2, s1];
  return 10 * Math.log10((s1 * s1 + s2 * s2 - coefficient * s1 * s2) / samples.length ** 2 + 1e-20);
}

// Returns levels in dB, indexed as [column][row], with the lowest frequency in row 0.
async function computeSpectrogram(wav, durationSeconds) {
  const header = await readWavHeader(wav);
  const { columnCount, rowCount, maxHz } = SPECTROGRAM;
  const startTimes = Array.from({ length: columnCount }, (_, column) => (column / columnCount) * durationSeconds);
  const frames = await Promise.all(startTimes.map((startSeconds) => readFrame(wav, header, startSeconds)));
  return frames.map((frame) =>
    Array.from({ length: rowCount }, (_, row) => computeLevelDb(frame, ((row + 0.5) / rowCount) * (maxHz / header.rate))),
  );
}

function drawSpectrogram(canvas, levelsDb, peakDb) {
  [canvas.width, canvas.height] = [SPECTROGRAM.columnCount, SPECTROGRAM.rowCount];
  const context = canvas.getContext("2d");
  levelsDb.forEach((column, x) =>
    column.forEach((levelDb, row) => {
      const intensity = Math.max(0, 1 + (levelDb - peakDb) / SPECTROGRAM.dynamicRangeDb);
      context.fillStyle = `hsl(${270 + 150 * intensity * intensity} 80% ${75 * intensity}%)`;
      context.fillRect(x, SPECTROGRAM.rowCount - 1 - row, 1, 1);
    }),
  );
}
