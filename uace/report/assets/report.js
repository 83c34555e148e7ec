// The report's classes. The URL alone determines what is shown, so Back, a link and a saved page all agree.
const data = JSON.parse(byId("data").textContent), pictures = new Map();
data.classes = data.names.map(([index, name]) => ({ index, name }));
data.concepts = [];

/** The page comes with one class, and the others follow at its end. */
function take(part) {
  const byIndex = new Map(data.classes.map((entry) => [entry.index, entry]));
  for (const entry of part.classes) Object.assign(byIndex.get(entry.index), entry);
  data.concepts = data.concepts.concat(part.concepts);
  for (const [name, picture] of part.pictures) pictures.set(name, picture);
}

take(data.opening);
const term = (word, shown) => make("button", { type: "button", class: "term", popovertarget: `term-${word.replace(" ", "-")}` }, shown);
let shown = { class: data.first[0], concept: data.first[1] }, isTouched = false;

function unpack([place, rank, role, significant, score, ...numbers]) {
  const [weight, effect, reliance] = [0, 2, 4].map((at) => numbers.slice(at, at + 2));
  return { concept: data.concepts[place], rank, role, significant, score, weight, effect, reliance };
}

/** The least of 1, 2, 5, 10 and so on that reaches the number. */
function roundUp(number) {
  const power = 10 ** Math.floor(Math.log10(number || 1));
  return power * [1, 2, 5, 10].find((step) => step * power >= number);
}

function scalesOf(method, rows) {
  const symmetric = (key, title, unit, reach) => ({ key, title, unit, ends: [-reach, reach], word: key });
  const furthest = (key) => rows.reduce((most, row) => Math.max(most, Math.abs(row[key][0]) + row[key][1]), 0);
  const has = (key) => rows.some((row) => row[key][0] !== null);
  return [
    method.name === "tcav"
      ? { key: "weight", title: "TCAV score", unit: "share in favour", ends: [0, 1], word: "TCAV score" }
      : symmetric("weight", "Weight", "within this list", roundUp(furthest("weight"))),
    ...(has("effect") ? [symmetric("effect", "Effect", "correlation", 1)] : []),
    ...(has("reliance") ? [symmetric("reliance", "Reliance", "standard deviations", Math.max(1, roundUp(furthest("reliance"))))] : []),
  ];
}

function format(number, { ends }) {
  const places = Math.max(0, 2 - Math.floor(Math.log10(ends[1])));
  return signed(ends[1] >= 1e5 || places > 4 ? number.toExponential(1) : number.toFixed(places));
}

function intervalPlot(row, scale) {
  const [value, margin] = row[scale.key], [least, most] = scale.ends;
  if (value === null) return make("span", { class: "cell" });
  const within = (number) => Math.max(least, Math.min(most, number));
  const x = (number) => `${(100 * (within(number) - least)) / (most - least)}%`;
  const [low, high] = [value - margin, value + margin].map(within);
  const range = margin === null ? "" : `, from ${format(low, scale)} to ${format(high, scale)}`;
  const label = `${scale.word} ${format(value, scale)}${range}`;
  const significant = scale.key === "weight" ? row.significant : margin === null ? null : low * high > 0;
  const plot = make("svg", { class: "dots", role: "img", "aria-label": label });
  plot.append(make("line", { class: "zero", x1: "50%", x2: "50%", y1: -4, y2: 26 }));
  if (margin !== null) plot.append(make("line", { x1: x(low), x2: x(high), y1: 11, y2: 11 }));
  plot.append(
    significant === null
      ? make("text", { x: x(value), y: 16 }, "\u25c7")
      : make("circle", { class: significant ? "solid" : "hollow", cx: x(value), cy: 11, r: 4 }),
  );
  return make("span", { class: "cell", title: label }, plot, make("span", { class: "number" }, format(value, scale)));
}

function axis(scale) {
  const [least, most] = scale.ends;
  const ticks = [least, (least + most) / 2, most].map((tick) => make("span", {}, signed(String(Number(tick.toPrecision(3))))));
  const title = make("span", { class: "title" }, term(scale.word, scale.title), make("span", { class: "quiet" }, scale.unit));
  return make("span", { class: "cell" }, title, make("span", { class: "axis" }, ...ticks));
}

function showPlot(entry, method) {
  const wanted = (row) => row.concept.name.toLowerCase() === shown.concept?.toLowerCase();
  const rows = method.rows.map(unpack).filter((row) => row.role || wanted(row));
  const chosen = rows.find(wanted) ?? rows[0], scales = scalesOf(method, rows);
  const fit = method.r2 === null ? "" : `Held-out R\u00b2 ${signed(method.r2.toFixed(2))}. `;
  byId("fit").textContent = method.explained
    ? `${fit}${rows.length} of ${entry.total.toLocaleString("en")} concepts: the strongest, for or against, and any in a rule.`
    : `${fit}The concepts do not explain this class, so their importances are unknown, not zero.`;
  const buttons = rows.map((row) => {
    const name = make("span", {}, make("span", { class: "rank" }, row.rank), make("bdi", {}, row.concept.name));
    if (row.role > 1) name.append(" ", make("span", { class: "tag" }, "in a rule"));
    const cells = scales.map((scale) => intervalPlot(row, scale));
    const button = make("button", { class: "row", type: "button", "aria-pressed": row === chosen }, name, ...cells);
    button.onclick = () => {
      choose({ concept: row.concept.name }, "replaceState");
      byId("plot").querySelector("[aria-pressed=true]").focus({ preventScroll: true });
      byId("evidence").scrollIntoView({ block: "nearest" });
    };
    return button;
  });
  byId("plot").className = `scales-${scales.length}`;
  byId("plot").replaceChildren(...(rows.length ? [make("div", { class: "row" }, make("span", {}, "Rank and concept"), ...scales.map(axis)), ...buttons] : []));
  byId("evidence").hidden = !chosen;
  if (chosen) showEvidence(chosen.concept);
}

function showEvidence({ name, alignment, auc, evidence }) {
  const figure = (image) =>
    pictures.has(image)
      ? make("figure", {}, make("button", { type: "button", class: "zoom" }, make("img", { src: pictures.get(image), alt: image })))
      : make("figure", {}, make("figcaption", {}, image));
  const strip = ([key, title]) =>
    evidence[key].length ? [make("h3", {}, title), make("div", { class: "strip" }, ...evidence[key].map(figure))] : [];
  const synonyms = data.synonyms.find((group) => group.includes(name))?.filter((other) => other !== name);
  byId("evidence").replaceChildren(
    make("h2", {}, "What counts as ", make("bdi", {}, `\u201c${name}\u201d`)),
    make(
      "p",
      { class: "quiet" },
      ...["The model's features predict it with an ", term("alignment", "alignment"), ` of ${alignment.toFixed(2)}.`],
      auc === null ? "" : ` The encoder matches its annotations with an AUC of ${auc.toFixed(2)}, where 0.5 is chance.`,
      synonyms ? ` The probe set can barely tell it from: ${synonyms.join(", ")}.` : "",
    ),
    ...Object.entries({ most: "Most", ambiguous: "Halfway", least: "Least" }).flatMap(strip),
  );
}

function showMethods(entry) {
  const tables = entry.methods.map((method) => new Map(method.rows.map(unpack).map((row) => [row.concept, row])));
  const leading = tables.flatMap((table) => [...table.values()].filter((row) => row.rank <= 5 && row.score > 0));
  const concepts = [...new Set(leading.sort((one, other) => one.rank - other.rank).map((row) => row.concept))];
  const rank = (row) => make("td", { class: "number" }, !row ? "not explained" : row.score ? row.rank : "no weight");
  const line = (concept) => make("tr", {}, make("td", {}, make("bdi", {}, concept.name)), ...tables.map((table) => rank(table.get(concept))));
  const header = make("tr", {}, make("th", {}, "Concept"), ...entry.methods.map((method) => make("th", { class: "number" }, method.name)));
  byId("side-by-side").hidden = tables.length < 2 || !concepts.length;
  byId("side-by-side").replaceChildren(
    make("h2", {}, "Methods side by side"),
    make("p", { class: "quiet" }, `Each method's first five, with every method's rank of them among all ${entry.total.toLocaleString("en")}.`),
    make("table", {}, make("thead", {}, header), make("tbody", {}, ...concepts.map(line))),
  );
}

function matching() {
  const wanted = byId("filter").value.trim().toLowerCase();
  const closeness = ({ name, index }) => {
    const own = name.toLowerCase();
    return [own === wanted, String(index) === wanted, own.startsWith(wanted), own.includes(wanted), true].indexOf(true);
  };
  return wanted ? data.classes.filter((entry) => closeness(entry) < 4).sort((one, other) => closeness(one) - closeness(other)) : data.classes;
}

function show() {
  const listed = matching(), entry = listed.find(({ index }) => String(index) === String(shown.class)) ?? listed[0];
  const options = listed.map(({ index, name }) => new Option(name === String(index) ? name : `${name} (${index})`, index, false, index === entry.index));
  byId("class").replaceChildren(...(entry ? options : [new Option("No class matches", "")]));
  if (!entry?.methods) {
    const lack = document.readyState === "loading" ? "This class is still loading." : "The page was cut short. Load it again.";
    byId("fit").textContent = entry ? lack : "No class matches.";
    byId("plot").replaceChildren();
    byId("evidence").hidden = byId("side-by-side").hidden = true;
    return;
  }
  const method = entry.methods.find(({ name }) => name === shown.method) ?? entry.methods[0];
  byId("method").replaceChildren(...entry.methods.map(({ name }) => new Option(name, name, false, name === method.name)));
  shown = { ...shown, class: entry.index, method: method.name };
  showPlot(entry, method);
  showMethods(entry);
}

function choose(change, how) {
  shown = { ...shown, ...change };
  isTouched = document.readyState !== "complete";
  show();
  try {
    history[how](null, "", `#${new URLSearchParams(Object.entries(shown).filter(([, value]) => value != null))}`);
  } catch {
    // A notebook's iframe has no URL to update.
  }
}

function follow() {
  const asked = Object.fromEntries(new URLSearchParams(location.hash.slice(1)));
  if ("class" in asked || !location.hash) shown = "class" in asked ? asked : { class: data.first[0], concept: data.first[1] };
  byId("filter").value = "";
  show();
  if ("class" in asked) byId("concepts").scrollIntoView();
}

if (data.classes.length) {
  byId("methods").hidden = data.opening.classes[0].methods.length < 2;
  byId("search").hidden = data.classes.length <= 15;
  byId("class").onchange = ({ target }) => choose({ class: target.value, concept: null }, "pushState");
  byId("method").onchange = ({ target }) => choose({ method: target.value }, "pushState");
  byId("filter").oninput = () => choose({ class: matching()[0]?.index ?? shown.class, concept: null }, "replaceState");
  addEventListener("popstate", follow);
  // The first render must not undo what the reader has chosen while the other classes loaded.
  addEventListener("pageshow", () => (isTouched ? (isTouched = false) : follow()));
  addEventListener("DOMContentLoaded", () => {
    try {
      take(JSON.parse(byId("other-classes").textContent));
    } finally {
      show();
    }
  });
  follow();
} else {
  for (const id of ["concepts", "evidence", "side-by-side"]) byId(id).hidden = true;
}
