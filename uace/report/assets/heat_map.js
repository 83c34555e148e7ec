// Shows the sum of the regions in a rectangle that the user drags.
for (const map of document.querySelectorAll(".map svg")) {
  const { width, height } = map.viewBox.baseVal;
  let start;
  const cellAt = ({ clientX, clientY }) => {
    const box = map.getBoundingClientRect();
    const place = (share, count) => Math.max(0, Math.min(count - 1, Math.floor(share * count)));
    return [place((clientX - box.left) / box.width, width), place((clientY - box.top) / box.height, height)];
  };
  const select = (event) => {
    const end = cellAt(event);
    const within = (cell) =>
      [cell.x, cell.y].every(({ baseVal: { value } }, axis) => (value - start[axis]) * (value - end[axis]) <= 0);
    const chosen = [...map.querySelectorAll("rect")].filter((cell) => cell.classList.toggle("chosen", within(cell)));
    const sum = chosen.reduce((total, cell) => total + Number(cell.dataset.value), 0);
    const words = chosen.length === 1 ? "This region has" : `These ${chosen.length} regions add up to`;
    map.closest("section").querySelector("output").textContent = `${words} ${signed(sum.toPrecision(3))}.`;
  };
  map.onpointerdown = (event) => {
    map.setPointerCapture(event.pointerId);
    start = cellAt(event);
    select(event);
  };
  map.onpointermove = (event) => map.hasPointerCapture(event.pointerId) && select(event);
}
