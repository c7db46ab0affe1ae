const getElement = (id) => document.getElementById(id);
let currentRecording; // { file, before }: the user's file, and its result at strength 0
let currentRequest;

// Uploads `file`, and resolves to the Evovox-Result fields with `wav` and its spectrogram `levelsDb`.
// With `resultOnly`, resolves to the fields alone. Resolves to undefined if a newer request supersedes it.
function expandFile(file, strength, resultOnly = false) {
  currentRequest?.abort();
  const request = (currentRequest = new XMLHttpRequest());
  const query = new URLSearchParams({ name: file.name.slice(-200), strength, fullband: true, result_only: resultOnly });
  request.open("POST", `expand?${query}`);
  request.responseType = "blob";
  request.upload.onprogress = (event) => {
    if (event.loaded < event.total) getElement("progress").value = event.loaded / event.total;
    else getElement("progress").removeAttribute("value");
  };
  return new Promise((resolve, reject) => {
    request.onabort = () => resolve();
    request.onerror = () => reject(new Error("The server did not respond, or the file could not be read."));
    request.onload = async () => {
      if (request.status !== 200) return reject(new Error(await request.response.text()));
      if (resultOnly) return resolve(JSON.parse(await request.response.text()));
      const result = JSON.parse(request.getResponseHeader("Evovox-Result"));
      const levelsDb = await computeSpectrogram(request.response, result.seconds);
      resolve(request === currentRequest ? { ...result, levelsDb, wav: request.response } : undefined);
    };
    request.send(file);
  });
}

function formatSummary(result, strength) {
  const [expandedSeconds, totalSeconds] = [result.expanded_seconds, result.seconds].map((seconds) => seconds.toFixed(1));
  if (!strength) return "At a strength of 0, nothing is added.";
  if (!result.expanded_seconds) return "No muffled voice was found in this recording, so nothing was added.";
  if (expandedSeconds === totalSeconds) return `All ${totalSeconds} s were restored.`;
  return `${expandedSeconds} of ${totalSeconds} s were restored. The rest lacked nothing.`;
}

function showPlayer(fileName, before, after, keepPosition) {
  const container = getElement("place");
  const previousAudio = container.querySelector("audio");
  const [positionSeconds, wasPlaying] = keepPosition && previousAudio ? [previousAudio.currentTime, !previousAudio.paused] : [0, false];
  for (const audio of document.querySelectorAll("audio")) URL.revokeObjectURL(audio.src);
  const player = getElement("player").content.firstElementChild.cloneNode(true);
  player.querySelector("h3").textContent = fileName;
  player.dataset.seconds = player.querySelector(".seek").max = after.seconds;
  const peakDb = Math.max(-100, ...before.levelsDb.map((column) => Math.max(...column)));
  player.querySelectorAll(".track").forEach((track, index) => {
    const result = [before, after][index];
    track.querySelector("audio").src = URL.createObjectURL(result.wav);
    track.querySelector("audio").currentTime = positionSeconds;
    drawSpectrogram(track.querySelector("canvas"), result.levelsDb, peakDb);
  });
  container.replaceChildren(player);
  setUpPlayer(player);
  if (wasPlaying) player.querySelector(".play").click();
  getElement("download").href = [...player.querySelectorAll("audio")].at(-1).src;
  getElement("download").download = `${fileName.replace(/\.[^.]*$/, "")}-wide.wav`;
}

function showAlert(text) {
  getElement("problem").textContent = text;
  getElement("problem").hidden = !text;
}

async function updateResult() {
  const recording = currentRecording;
  const strength = getElement("strength").value / 100;
  const isNewRecording = !recording.before;
  getElement("status").textContent = `Working on ${recording.file.name}…`;
  getElement("progress").hidden = false;
  getElement("download").removeAttribute("href");
  showAlert("");
  try {
    recording.before ??= await expandFile(recording.file, 0);
    const after = recording.before && recording === currentRecording && (await expandFile(recording.file, strength));
    if (!after) return;
    showPlayer(recording.file.name, recording.before, after, !isNewRecording);
    getElement("result").hidden = false;
    getElement("status").textContent = formatSummary(after, strength);
    showAlert(after.warnings.join("\n"));
    if (after.omitted_warning_count) {
      const completeResult = await expandFile(recording.file, strength, true);
      if (!completeResult) return;
      showAlert(completeResult.warnings.join("\n"));
    }
  } catch (error) {
    getElement("status").textContent = "";
    // The page has no controls for headerless audio, so it omits the advice about --encoding.
    showAlert(error.message.replace(/\s*(If it is audio without a header, specify|Specify) --encoding.*/s, ""));
  }
  getElement("progress").hidden = true;
}

function selectFile(file) {
  if (!file) return;
  for (const audio of document.querySelectorAll("audio")) audio.pause();
  getElement("result").hidden = true;
  currentRecording = { file };
  updateResult();
}

getElement("file").addEventListener("change", (event) => {
  selectFile(event.target.files[0]);
  event.target.value = ""; // so that selecting the same file again fires a change event
});
getElement("strength").addEventListener("input", (event) => (getElement("percent").value = `${event.target.value}%`));
getElement("strength").addEventListener("change", updateResult);
for (const eventType of ["dragover", "dragleave", "drop"]) {
  document.addEventListener(eventType, (event) => {
    event.preventDefault();
    document.body.classList.toggle("dragging", eventType === "dragover");
    if (eventType === "drop") selectFile(event.dataTransfer.files[0]);
  });
}
