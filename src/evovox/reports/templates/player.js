let lastUsedPlayer;

function formatTime(timeS) {
  const tenths = Math.round(10 * timeS);
  return `${Math.floor(tenths / 600)}:${((tenths % 600) / 10).toFixed(1).padStart(4, "0")}`;
}

// All tracks play at once and all but one are muted, so a switch has no gap and keeps the position.
function setUpPlayer(player) {
  const tracks = [...player.querySelectorAll(".track")];
  const audioElements = tracks.map((track) => track.querySelector("audio"));
  const trackButtons = [...player.querySelectorAll(".choose")];
  const [playButton, seekSlider, timeLabel] = [".play", ".seek", ".clock"].map((selector) => player.querySelector(selector));
  // The ends of the time axis are fractions of a spectrogram's width.
  const [axisLeft, axisRight, durationS, startS] = ["left", "right", "seconds", "start"].map((name) => Number(player.dataset[name]));
  const referenceAudio = audioElements[0];

  const updateControls = () => {
    const playheadFraction = axisLeft + ((axisRight - axisLeft) * referenceAudio.currentTime) / durationS;
    for (const playhead of player.querySelectorAll(".playhead")) playhead.style.left = `${100 * playheadFraction}%`;
    seekSlider.value = referenceAudio.currentTime;
    timeLabel.textContent = formatTime(startS + referenceAudio.currentTime);
    playButton.textContent = referenceAudio.paused ? "Play" : "Pause";
  };
  const animateControls = () => {
    updateControls();
    if (!referenceAudio.paused) requestAnimationFrame(animateControls);
  };
  const seekTo = (timeS) => {
    for (const audio of audioElements) audio.currentTime = Math.min(Math.max(timeS, 0), durationS);
    updateControls();
  };
  const selectTrack = (selectedTrack) =>
    tracks.forEach((track, index) => {
      const isSelected = track === selectedTrack;
      audioElements[index].muted = !isSelected;
      track.classList.toggle("selected", isSelected);
      trackButtons[index].setAttribute("aria-pressed", isSelected);
    });

  playButton.addEventListener("click", () => {
    const wasPaused = referenceAudio.paused;
    for (const audio of document.querySelectorAll("audio")) audio.pause();
    if (!wasPaused) return;
    seekTo(referenceAudio.ended ? 0 : referenceAudio.currentTime);
    for (const audio of audioElements) audio.play();
  });
  seekSlider.addEventListener("input", () => seekTo(Number(seekSlider.value)));
  referenceAudio.addEventListener("play", animateControls);
  player.addEventListener("click", () => (lastUsedPlayer = player));
  for (const [index, track] of tracks.entries()) {
    const spectrogram = track.querySelector(".picture");
    trackButtons[index].addEventListener("click", () => selectTrack(track));
    spectrogram.addEventListener("click", (event) => {
      const bounds = spectrogram.getBoundingClientRect();
      const clickFraction = (event.clientX - bounds.left) / bounds.width;
      selectTrack(track);
      seekTo(((clickFraction - axisLeft) / (axisRight - axisLeft)) * durationS);
    });
  }
  selectTrack(tracks.at(-1));
  updateControls();
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  const player = lastUsedPlayer?.isConnected ? lastUsedPlayer : document.querySelector(".player");
  player?.querySelectorAll(".choose")[["a", "b", "c"].indexOf(event.key.toLowerCase())]?.click();
});

document.querySelectorAll(".player").forEach(setUpPlayer);
