"use strict";
// Users' text only ever becomes text nodes and attribute values.
const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const pictures = new Map(data.pictures);
let current, chosenConcept;

function make(tag, attributes, ...children) {
  const drawn = ["svg", "line", "circle", "text"].includes(tag);
  const element = document.createElementNS(`http://www.w3.org/${drawn ? "2000/svg" : "1999/xhtml"}`, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function unpack([place, rank, significant, score, mean, low, high, effect, effectLow, effectHigh, ...reliance]) {
  const concept = data.concepts[place];
  return { concept, rank, significant, score, weight: [mean, low, high], effect: [effect, effectLow, effectHigh], reliance };
}

/** About three digits for the largest number of a plot, and as many places for the others. */
function formatUpTo(reach) {
  const places = Math.max(0, 2 - Math.floor(Math.log10(reach)));
  const plain = (number) => (reach >= 1e5 || places > 4 ? number.toExponential(1) : number.toFixed(places));
  return (number) => plain(number).replaceAll("-", "−");
}

function intervalPlot(name, [value, low, high], reach, significant, format) {
  if (value === null) return make("span", { class: "cell" });
  const x = (number) => `${50 + 50 * Math.max(-1, Math.min(1, number / reach))}%`;
  const label = `${name} ${format(value)}` + (low === null ? "" : `, from ${format(low)} to ${format(high)}`);
  const plot = make("svg", { role: "img", "aria-label": label });
  plot.append(make("line", { class: "zero", x1: "50%", x2: "50%", y1: -4, y2: 26 }));
  if (low !== null) plot.append(make("line", { x1: x(low), x2: x(high), y1: 11, y2: 11 }));
  plot.append(
    significant === null
      ? make("text", { x: x(value), y: 16 }, "◇")
      : make("circle", { class: significant ? "solid" : "hollow", cx: x(value), cy: 11, r: 4 }),
  );
  return make("span", { class: "cell", title: label }, plot, make("span", { class: "number" }, format(value)));
}

function showPlot() {
  const method = current.methods[byId("method").selectedIndex];
  const rows = method.explained ? method.rows.map(unpack) : [];
  const fit = method.r2 === null ? "" : `Held-out R² ${method.r2.toFixed(2)}. `;
  byId("fit").textContent = method.explained
    ? `${fit}The ${rows.length} strongest of ${method.total.toLocaleString("en")} concepts, by rank.`
    : `${fit}The concepts do not explain this class, so their importances are unknown, not zero.`;
  const reach = rows.reduce((most, row) => Math.max(most, ...row.weight.map(Math.abs)), 0) || 1;
  const hasEffects = rows.some((row) => row.effect[0] !== null);
  const headings = ["Concept", `Weight (±${formatUpTo(reach)(reach)})`, hasEffects ? "Effect (±1)" : ""];
  const hasReliance = rows.some((row) => row.reliance.length);
  const relianceReach = Math.ceil(rows.reduce((most, row) => Math.max(most, Math.abs(row.reliance[0] ?? 0)), 1));
  if (hasReliance) headings.push(`Reliance (±${relianceReach})`);
  const slopePlot = (name, slope, limit) =>
    intervalPlot(name, slope, limit, slope[1] === null ? null : slope[1] * slope[2] > 0, formatUpTo(1));
  const buttons = rows.map((row) => {
    const button = make(
      "button",
      { class: "row", type: "button" },
      make("span", {}, make("span", { class: "rank" }, row.rank), make("bdi", {}, row.concept.name)),
      intervalPlot("weight", row.weight, reach, row.significant, formatUpTo(reach)),
      slopePlot("effect", row.effect, 1),
      ...(hasReliance ? [slopePlot("reliance", row.reliance, relianceReach)] : []),
    );
    button.onclick = (event) => {
      chosenConcept = row.concept;
      for (const other of buttons) other.setAttribute("aria-pressed", other === button);
      showEvidence();
      if (event.isTrusted) byId("evidence").scrollIntoView({ block: "nearest" });
    };
    return button;
  });
  const header = make("div", { class: "row" }, ...headings.map((text) => make("span", {}, text)));
  byId("plot").replaceChildren(...(rows.length ? [header, ...buttons] : []));
  byId("evidence").hidden = !rows.length;
  buttons[Math.max(0, rows.findIndex((row) => row.concept === chosenConcept))]?.click();
}

function showEvidence() {
  const { name, alignment, auc, evidence } = chosenConcept;
  const figure = (image) => {
    const jpeg = pictures.get(image);
    const shown = jpeg ? [make("img", { src: `data:image/jpeg;base64,${jpeg}`, alt: "" })] : [];
    return make("figure", {}, ...shown, make("figcaption", {}, image));
  };
  const column = ([key, title]) =>
    make("div", {}, make("h3", {}, title), make("div", { class: "pictures" }, ...evidence[key].map(figure)));
  const synonyms = data.synonyms.find((group) => group.includes(name))?.filter((other) => other !== name);
  byId("evidence").replaceChildren(
    make("h2", {}, "What counts as ", make("bdi", {}, `“${name}”`)),
    make(
      "p",
      { class: "quiet" },
      `The model's features predict it with an alignment of ${alignment.toFixed(2)}.`,
      auc === null ? "" : ` The encoder matches its annotations with an AUC of ${auc.toFixed(2)}, where 0.5 is chance.`,
      synonyms ? ` The probe set can barely tell it from: ${synonyms.join(", ")}.` : "",
    ),
    make("div", { class: "columns" }, ...Object.entries({ most: "Most", ambiguous: "Halfway", least: "Least" }).map(column)),
  );
}

function showMethods() {
  const leading = (method) => (method.explained ? method.rows.map(unpack).filter((row) => row.score > 0).slice(0, 10) : []);
  const tops = current.methods.map(leading);
  const inAll = (concept) => tops.every((rows) => rows.some((row) => row.concept === concept));
  const column = (method, at) => {
    const item = (row) => make("li", { value: row.rank }, make(inAll(row.concept) ? "b" : "bdi", {}, row.concept.name));
    const list = method.explained ? make("ol", {}, ...tops[at].map(item)) : make("p", { class: "quiet" }, "Not explained.");
    return make("div", {}, make("h3", {}, method.name), list);
  };
  byId("side-by-side").hidden = tops.length < 2;
  byId("side-by-side").replaceChildren(
    make("h2", {}, "Methods side by side"),
    make("p", { class: "quiet" }, "The leading concepts in favour of this class. Those in bold are on every list."),
    make("div", { class: "columns" }, ...current.methods.map(column)),
  );
}

function showClass() {
  current = data.classes[byId("class").value] ?? current;
  chosenConcept = undefined;
  showPlot();
  showMethods();
}

function listClasses() {
  const wanted = byId("filter").value.trim().toLowerCase();
  const options = data.classes
    .map(({ index, name }, at) => new Option(name === String(index) ? name : `${name} (${index})`, at))
    .filter((option) => option.text.toLowerCase().includes(wanted));
  byId("class").replaceChildren(...(options.length ? options : [new Option("No class matches", "")]));
}

if (data.classes.length) {
  byId("method").append(...data.classes[0].methods.map((method) => new Option(method.name)));
  byId("methods").hidden = byId("method").length < 2;
  byId("search").hidden = data.classes.length <= 15;
  listClasses();
  byId("class").value = Math.max(0, data.classes.findIndex((entry) => entry.index === data.first));
  byId("class").onchange = showClass;
  byId("method").onchange = showPlot;
  byId("filter").oninput = () => (listClasses(), showClass());
  showClass();
} else {
  for (const id of ["concepts", "evidence", "side-by-side"]) byId(id).hidden = true;
}
