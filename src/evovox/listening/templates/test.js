const QUESTIONS = {
  preference: {
    text: "Which would you rather listen to?",
    choices: [["A", -1], ["About the same", 0], ["B", 1]],
  },
  rating: {
    text: "The quality of B, compared with A, is:",
    choices: [ // the comparison category rating of ITU-T P.800, annex E
      ["Much better", 3], ["Better", 2], ["Slightly better", 1], ["About the same", 0],
      ["Slightly worse", -1], ["Worse", -2], ["Much worse", -3],
    ],
  },
};
const SIDES = ["a", "b"];
const getElement = (id) => document.getElementById(id);
const getAudio = (side) => getElement(`audio-${side}`);
const createElement = (tag, properties) => Object.assign(document.createElement(tag), properties);

function shuffleItems(items) {
  return items.map((item) => [Math.random(), item]).sort((x, y) => x[0] - y[0]).map((pair) => pair[1]);
}

// In a trial's step, `part` is the task, `name` the trial's identifier and `place` its label.
function createState() {
  const steps = [{ screen: "welcome" }];
  for (const part of Object.keys(QUESTIONS)) {
    for (const [group, screen, title] of [["practice", part, "Practice"], ["scored", "practised", "Pair"]]) {
      const trialIds = shuffleItems(TEST.trialIds[part][group]);
      steps.push({ screen });
      trialIds.forEach((name, index) => steps.push({ screen: "trial", part, name, place: `${title} ${index + 1} of ${trialIds.length}` }));
    }
  }
  steps.push({ screen: "end" });
  const listener = [...crypto.getRandomValues(new Uint8Array(5))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
  return { listener, name: "", steps, position: 0, played: [], answers: {}, revision: 0 };
}

let state; // undefined until a listener is selected
let knownListenerCount = 0; // stored listeners that this tab has listed
let isDownloaded = false;
let hasScreenChanged = false; // since the first press of the current click sequence
const getStep = () => state?.steps[state.position] ?? { screen: "select-listener" };

// Adopts a newer state that another tab saved for the same listener. Returns whether it did.
function adoptNewerState() {
  const storedState = state && loadState(state.listener);
  if (!(storedState?.revision > state?.revision)) return false;
  state = storedState;
  renderScreen();
  return true;
}

// Applies and saves `changes`, unless another tab has a newer state. Returns whether it did.
function updateState(changes) {
  if (adoptNewerState()) return false;
  saveState(Object.assign(state, changes));
  return true;
}

function switchListener(newState) {
  state = newState;
  isDownloaded = false;
  getElement("name").value = "";
  renderScreen();
}

function showListenerSelection() {
  const storedStates = loadAllStates();
  knownListenerCount = storedStates.length;
  if (!storedStates.length) return switchListener(createState());
  getElement("listeners").replaceChildren(...storedStates.map(createListenerButton));
  switchListener(undefined);
}

function createListenerButton({ listener, name, steps, position, answers, savedAt }) {
  const displayName = name || "a listener with no name";
  const saveTime = new Date(savedAt).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const trialCount = steps.filter((step) => step.name).length;
  const textContent = steps[position].screen === "end"
    ? `Get the answers of ${displayName} (finished ${saveTime})`
    : `Continue as ${displayName} (${Object.keys(answers).length} of ${trialCount} pairs, ${saveTime})`;
  const button = createElement("button", { type: "button", textContent });
  button.addEventListener("click", () => switchListener(loadState(listener)));
  return button;
}

function renderCurrentListener() {
  const hasStarted = state?.position > 0;
  const textContent = hasStarted ? `Listener: ${state.name || `no name (${state.listener})`}` : "";
  Object.assign(getElement("current-listener"), { textContent, title: textContent, hidden: !hasStarted });
}

function renderScreen() {
  const { screen, part: task, name: trialId, place: trialLabel } = getStep();
  pauseAudio();
  hasScreenChanged = true;
  renderCurrentListener();
  for (const section of document.querySelectorAll("section")) section.hidden = section.id !== screen;
  Object.assign(getElement("progress"), { max: state ? state.steps.length - 1 : 1, value: state?.position ?? 0 });
  if (screen === "trial") {
    getElement("trial-label").textContent = trialLabel;
    getElement("question").textContent = QUESTIONS[task].text;
    getElement("choices").replaceChildren(...QUESTIONS[task].choices.map(createChoiceButton));
    for (const side of SIDES) getAudio(side).src = `audio/${trialId}-${side}.wav`;
    updateTrialControls();
  }
  getElement(screen).querySelector("h2").focus();
}

function createChoiceButton([label, value], index) {
  const button = createElement("button", { type: "button", textContent: label, value });
  button.append(createElement("kbd", { textContent: index + 1 }));
  button.addEventListener("click", () => {
    if (!updateState({ answers: { ...state.answers, [getStep().name]: value } })) return;
    updateTrialControls();
    getElement("next").focus();
  });
  return button;
}

function updateTrialControls() {
  if (getStep().screen !== "trial") return;
  const answer = state.answers[getStep().name];
  const hasPlayedBoth = SIDES.every((side) => state.played.includes(side));
  for (const side of SIDES) {
    getElement(`play-${side}`).classList.toggle("played", state.played.includes(side));
    getElement(`play-${side}`).setAttribute("aria-pressed", !getAudio(side).paused);
  }
  for (const button of getElement("choices").children) {
    button.disabled = !hasPlayedBoth;
    button.setAttribute("aria-pressed", Number(button.value) === answer);
  }
  getElement("next").disabled = answer === undefined;
  getElement("hint").textContent = hasPlayedBoth ? "Choose your answer, or listen again." : "Play both samples to the end.";
  getElement("load-error").hidden = !SIDES.some((side) => getAudio(side).error);
}

function pauseAudio() {
  for (const side of SIDES) getAudio(side).pause();
}

// The second click of a double click would hit whatever the next screen has at that position.
function suppressRepeatedClick(event) {
  if (event.type === "mousedown" && event.detail === 1) hasScreenChanged = false;
  if (event.detail < 2 || !hasScreenChanged) return;
  event.preventDefault();
  event.stopPropagation();
}

function advanceStep() {
  const isFirstStep = getStep().screen === "welcome";
  // A listener has started in another tab since this one loaded.
  if (isFirstStep && loadAllStates().length > knownListenerCount) return showListenerSelection();
  const name = isFirstStep ? getElement("name").value.trim() : state.name;
  if (updateState({ name, position: state.position + 1, played: [] })) renderScreen();
}

function downloadAnswers() {
  const { listener, name, answers } = state;
  const record = { format: "evovox listening answers", version: TEST.version, test: TEST.id, listener, name, answers };
  const href = URL.createObjectURL(new Blob([JSON.stringify(record, null, 1)], { type: "application/json" }));
  createElement("a", { href, download: `answers-${listener}.json` }).click();
  isDownloaded = true;
}

// Instruction screens advance only by their button, so that an extra Enter cannot skip them.
function handleEnterKey(event) {
  if (event.target.closest(".samples")) return; // the default action clicks the Play button
  const { screen } = getStep();
  const isChoosing = event.target.parentElement === getElement("choices") && event.target.ariaPressed !== "true";
  const confirmsAnswer = screen === "trial" && !getElement("next").disabled && !isChoosing;
  const submitsScreen = ["welcome", "end"].includes(screen) && event.target.tagName !== "BUTTON";
  if (!confirmsAnswer && !submitsScreen) return;
  event.preventDefault();
  getElement(screen).querySelector(".primary").click();
}

const hasUnsavedAnswers = () => !getElement("storage-error").hidden && state?.position > 0 && !isDownloaded;

for (const side of SIDES) {
  const audio = getAudio(side);
  getElement(`play-${side}`).addEventListener("click", (event) => {
    if (event.detail > 0) getElement("next").focus({ preventScroll: true }); // after a mouse replay, Enter still confirms
    pauseAudio();
    audio.currentTime = 0;
    audio.play().catch(() => {}); // an interruption is normal, and a failure fires "error"
  });
  for (const type of ["play", "pause", "error"]) audio.addEventListener(type, updateTrialControls);
  audio.addEventListener("ended", () => {
    if (getStep().screen === "trial" && updateState({ played: [...state.played, side] })) updateTrialControls();
  });
}

for (const type of ["mousedown", "click"]) document.addEventListener(type, suppressRepeatedClick, { capture: true });
for (const button of document.querySelectorAll(".advance")) button.addEventListener("click", advanceStep);
getElement("download").addEventListener("click", downloadAnswers);
for (const button of document.querySelectorAll(".new-listener")) {
  button.addEventListener("click", () => {
    if (hasUnsavedAnswers() && !confirm("These answers have not been downloaded, and will be lost.")) return;
    knownListenerCount = loadAllStates().length;
    switchListener(createState());
  });
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  const key = event.key.toLowerCase();
  if (key === "enter") {
    handleEnterKey(event);
  } else if (getStep().screen === "trial") {
    (SIDES.includes(key) ? getElement(`play-${key}`) : getElement("choices").children[Number(key) - 1])?.click();
  }
});
addEventListener("storage", () => (state ? adoptNewerState() : showListenerSelection()));
addEventListener("beforeunload", (event) => hasUnsavedAnswers() && event.preventDefault());

showListenerSelection();
