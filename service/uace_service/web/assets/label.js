// Labelling images. Each mark is sent as it is made, and is kept in this tab until the service has confirmed it.
const labelGrid = byId("grid");
const tiles = [...document.querySelectorAll(".tile")];
const ANSWERS = { y: true, n: false, s: null };
const unsavedKey = `marks ${location.pathname} ${labelGrid?.dataset.concept}`;
// After the last image this is `tiles.length`, and keys mark nothing.
let atTile = 0;
let saving = null;

const imageOf = (tile) => tile.querySelector("img").alt;
const unsaved = () => new Map(Object.entries(recall(unsavedKey)));
const setUnsaved = (marks) => sessionStorage.setItem(unsavedKey, JSON.stringify(Object.fromEntries(marks)));

function tick(tile, answer) {
  tile.querySelector(`[value=${answer}]`).checked = true;
}

function showTally() {
  const count = (answer, elsewhere) => labelGrid.querySelectorAll(`[value=${answer}]:checked`).length + Number(elsewhere);
  const { withElsewhere, withoutElsewhere } = labelGrid.dataset;
  byId("tally").textContent = `${count(true, withElsewhere)} with, ${count(false, withoutElsewhere)} without`;
}

function outline(at) {
  atTile = Math.max(0, Math.min(tiles.length, at));
  tiles.forEach((tile, place) => tile.classList.toggle("current", place === atTile));
  byId("batch-done").hidden = atTile < tiles.length;
}

function sendMarks(marks, options) {
  const fields = { concept: labelGrid.dataset.concept, marks: JSON.stringify(Object.fromEntries(marks)) };
  return post(labelGrid.dataset.saveTo, fields, options);
}

/** Send the unsaved marks, one request at a time, so that a later answer for an image always wins. */
async function sendUnsaved() {
  for (let sent; (sent = unsaved()).size; ) {
    byId("saved").textContent = "Saving\u2026";
    const answer = await sendMarks(sent);
    showProblem(byId("labelling"), answer.code ? `Some marks are not saved yet. ${answer.detail}` : "");
    if (answer.code) {
      byId("saved").textContent = "";
      if (answer.code !== "unauthorized") setTimeout(save, 3000);
      return;
    }
    setUnsaved([...unsaved()].filter(([image, value]) => sent.get(image) !== value));
  }
  byId("saved").textContent = "Saved";
}

function save() {
  saving ??= sendUnsaved().finally(() => (saving = null));
  return saving;
}

function mark(tile, answer) {
  tick(tile, answer);
  setUnsaved(unsaved().set(imageOf(tile), answer));
  showTally();
  save();
  outline(tiles.indexOf(tile) + 1);
}

function onKey(event) {
  const key = event.key.toLowerCase();
  const isForUs = (key in ANSWERS || key === "b") && !signInDialog.open;
  if (!isForUs || event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  byId("enlarged").close();
  if (key === "b") outline(atTile - 1);
  else if (tiles[atTile]) mark(tiles[atTile], ANSWERS[key]);
  if (tiles[atTile]) tiles[atTile].scrollIntoView({ block: "nearest" });
  else byId("labelling").querySelector(".primary").focus();
}

/** The bar's buttons and links read the marks from the service, so they wait until it has them all. */
async function afterSaving(event) {
  if (!unsaved().size || !event.target.matches("a, button")) return;
  event.preventDefault();
  await save();
  if (!unsaved().size) event.target.click();
}

if (labelGrid) {
  const left = unsaved();
  for (const tile of tiles.filter((tile) => left.has(imageOf(tile)))) tick(tile, left.get(imageOf(tile)));
  if (left.size) save();
  showTally();
  const firstOpen = tiles.findIndex((tile) => !tile.querySelector(":checked"));
  outline(firstOpen < 0 ? tiles.length : firstOpen);
  if (firstOpen > 0) addEventListener("load", () => tiles[firstOpen].scrollIntoView({ block: "center" }));

  labelGrid.onchange = ({ target }) => mark(target.closest(".tile"), JSON.parse(target.value));
  labelGrid.onclick = ({ target }) => target.closest(".zoom") && outline(tiles.indexOf(target.closest(".tile")));
  document.onkeydown = onKey;
  byId("labelling").onclick = afterSaving;
  addEventListener("pagehide", () => unsaved().size && sendMarks(unsaved(), { keepalive: true }));
  addEventListener("beforeunload", (event) => unsaved().size && !saving && event.preventDefault());
}
