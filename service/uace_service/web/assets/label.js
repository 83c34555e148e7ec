// Labelling images. Each mark is sent as it is made, and is kept in this tab until the service has confirmed it.
const labelGrid = byId("grid");
const tiles = [...document.querySelectorAll(".tile")];
const ANSWERS = { y: true, n: false, s: null };
// After a reload or Back, the service may render the grid before the last marks have reached it. So the marks that
// were unsaved when the page was left are handed on in the tab's storage, even if they were confirmed a moment later.
const handoverKey = `marks ${location.pathname} ${labelGrid?.dataset.concept}`;
const unsaved = new Map(Object.entries(recall(handoverKey)));
// After the last image this is `tiles.length`, and keys mark nothing.
let atTile = 0;
let saving = null;

const imageOf = (tile) => tile.querySelector("img").alt;
const handOver = (marks) => sessionStorage.setItem(handoverKey, JSON.stringify(marks));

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
  while (unsaved.size) {
    const sent = new Map(unsaved);
    byId("saved").textContent = "Saving\u2026";
    const answer = await sendMarks(sent);
    showProblem(byId("labelling"), answer.code ? `Some marks are not saved yet. ${answer.detail}` : "");
    if (answer.code) {
      byId("saved").textContent = "";
      if (answer.code !== "unauthorized") setTimeout(save, 3000);
      return;
    }
    for (const [image, value] of sent) if (unsaved.get(image) === value) unsaved.delete(image);
  }
  byId("saved").textContent = "Saved";
}

function save() {
  saving ??= sendUnsaved().finally(() => (saving = null));
  return saving;
}

function mark(tile, answer) {
  tick(tile, answer);
  unsaved.set(imageOf(tile), answer);
  handOver({ ...recall(handoverKey), [imageOf(tile)]: answer });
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
  if (!unsaved.size || !event.target.matches("a, button")) return;
  event.preventDefault();
  await save();
  if (!unsaved.size) event.target.click();
}

if (labelGrid) {
  for (const tile of tiles.filter((tile) => unsaved.has(imageOf(tile)))) tick(tile, unsaved.get(imageOf(tile)));
  if (unsaved.size) save();
  showTally();
  const firstOpen = tiles.findIndex((tile) => !tile.querySelector(":checked"));
  outline(firstOpen < 0 ? tiles.length : firstOpen);
  if (firstOpen > 0) addEventListener("load", () => tiles[firstOpen].scrollIntoView({ block: "center" }));

  labelGrid.onchange = ({ target }) => mark(target.closest(".tile"), JSON.parse(target.value));
  labelGrid.onclick = ({ target }) => target.closest(".zoom") && outline(tiles.indexOf(target.closest(".tile")));
  document.onkeydown = onKey;
  byId("labelling").onclick = afterSaving;
  addEventListener("pagehide", () => unsaved.size && sendMarks(unsaved, { keepalive: true }));
  addEventListener("beforeunload", (event) => {
    handOver(Object.fromEntries(unsaved));
    if (unsaved.size && !saving) event.preventDefault();
  });
}
