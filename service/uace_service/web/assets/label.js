// Keyboard shortcuts for labelling images.
const tiles = [...document.querySelectorAll(".tile")];
let atTile = 0;

function outline(at) {
  atTile = Math.max(0, Math.min(tiles.length - 1, at));
  tiles.forEach((tile, place) => tile.classList.toggle("current", place === atTile));
  const count = (value) => byId("labelling").querySelectorAll(`.tile [value="${value}"]:checked`).length;
  byId("tally").textContent = `${count(1)} with, ${count(0)} without`;
}

if (tiles.length) {
  const last = tiles.findLastIndex((tile) => tile.querySelector(":checked"));
  outline(last + 1);
  if (last >= 0) tiles[atTile].scrollIntoView({ block: "center" });
  byId("labelling").onchange = ({ target }) => outline(tiles.indexOf(target.closest(".tile")) + 1);
  document.onkeydown = (event) => {
    const key = event.key.toLowerCase();
    if (event.ctrlKey || event.metaKey || event.altKey || !["y", "n", "s", "b"].includes(key)) return;
    const [yes, no] = tiles[atTile].querySelectorAll("input");
    if (key !== "b") [yes.checked, no.checked] = [key === "y", key === "n"];
    byId("enlarged").close();
    outline(atTile + (key === "b" ? -1 : 1));
    tiles[atTile].scrollIntoView({ block: "nearest" });
  };
}
