// Each listener's state has its own localStorage key, and is never removed. Its field names, those
// of its steps and the screen names are a stored format.
const STORAGE_PREFIX = `listening-test-${TEST.id}-`;

// Returns the result of `operation`, or undefined if the browser denies access to localStorage.
function accessStorage(operation) {
  try {
    return operation(localStorage);
  } catch {
    document.getElementById("storage-error").hidden = false;
  }
}

function loadState(listenerId) {
  return accessStorage((storage) => JSON.parse(storage.getItem(STORAGE_PREFIX + listenerId)));
}

// Returns the states of all listeners, most recently saved first.
function loadAllStates() {
  const keys = accessStorage((storage) => Object.keys(storage)) ?? [];
  const listenerIds = keys.filter((key) => key.startsWith(STORAGE_PREFIX)).map((key) => key.slice(STORAGE_PREFIX.length));
  return listenerIds.map(loadState).filter(Boolean).sort((first, second) => second.savedAt - first.savedAt);
}

function saveState(state) {
  state.revision += 1;
  state.savedAt = Date.now();
  accessStorage((storage) => storage.setItem(STORAGE_PREFIX + state.listener, JSON.stringify(state)));
}
