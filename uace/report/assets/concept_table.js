// Drawing a class's concepts. A row has the names of the JSON report: mean, variance, score, effect and reliance.
const term = (word, shown) => make("button", { type: "button", class: "term", popovertarget: `term-${word.replaceAll(" ", "-")}` }, shown);
const quoted = (name) => make("bdi", {}, `\u201c${name}\u201d`);
const counted = (number) => number.toLocaleString("en");
const threeDigits = (number) => signed(String(Number(number.toPrecision(3))));

/** The least of 1, 2, 5, 10 and so on that reaches the number. */
function roundUp(number) {
  const power = 10 ** Math.floor(Math.log10(number || 1));
  return power * [1, 2, 5, 10].find((step) => step * power >= number);
}

/** The axis of each number that these rows have. */
function scalesOf(method, rows) {
  const symmetric = (key, title, unit, reach) => ({ key, title, unit, ends: [-reach, reach], word: key });
  const furthest = (key) => rows.reduce((most, row) => Math.max(most, Math.abs(row[key][0]) + row[key][1]), 0);
  const has = (key) => rows.some((row) => row[key][0] !== null);
  return [
    method.name === "tcav"
      ? { key: "mean", title: "Mean", unit: "TCAV score: the share in favour", ends: [0, 1], word: "TCAV score" }
      : symmetric("mean", "Mean", "weight within this list", roundUp(furthest("mean"))),
    ...(has("effect") ? [symmetric("effect", "Effect", "correlation", 1)] : []),
    ...(has("reliance") ? [symmetric("reliance", "Reliance", "within class", Math.max(1, roundUp(furthest("reliance"))))] : []),
  ];
}

function format(number, { ends }) {
  const places = Math.max(0, 2 - Math.floor(Math.log10(ends[1])));
  return signed(ends[1] >= 1e5 || places > 4 ? number.toExponential(1) : number.toFixed(places));
}

/** One number of a row: a dot on its interval, with both printed beside it. */
function intervalPlot(row, scale) {
  const [value, margin] = row[scale.key], [least, most] = scale.ends;
  if (value === null) return make("span", { class: "cell" });
  const within = (number) => Math.max(least, Math.min(most, number));
  const x = (number) => `${(100 * (within(number) - least)) / (most - least)}%`;
  const [low, high] = [value - margin, value + margin].map(within);
  const significant = scale.key === "mean" ? row.significant : margin === null ? null : low * high > 0;
  const plot = make("svg", { class: "dots", "aria-hidden": true });
  plot.append(make("line", { class: "zero", x1: "50%", x2: "50%", y1: -4, y2: 26 }));
  if (margin !== null) plot.append(make("line", { x1: x(low), x2: x(high), y1: 11, y2: 11 }));
  plot.append(
    significant === null
      ? make("text", { x: x(value), y: 16 }, "\u25c7")
      : make("circle", { class: significant ? "solid" : "hollow", cx: x(value), cy: 11, r: 4 }),
  );
  const interval = margin === null ? "" : make("small", {}, `${format(low, scale)} to ${format(high, scale)}`);
  return make("span", { class: `cell ${scale.key}` }, plot, make("span", { class: "number" }, format(value, scale), " ", interval));
}

function axis(scale) {
  const [least, most] = scale.ends;
  const ticks = [least, (least + most) / 2, most].map((tick) => make("span", {}, threeDigits(tick)));
  const title = make("span", { class: "title" }, term(scale.word, scale.title), make("span", { class: "quiet" }, scale.unit));
  return make("span", { class: "cell" }, title, make("span", { class: "axis" }, ...ticks));
}

/** The rows as buttons that call `onChoose` with their concept's name. `label` draws the start of a row. */
function conceptTable({ title, label, scales, rows, chosen, onChoose }) {
  const buttons = rows.map((row) => {
    const cells = scales.map((scale) => intervalPlot(row, scale));
    const button = make("button", { class: "row", type: "button", "aria-pressed": row === chosen }, label(row), ...cells);
    button.onclick = () => onChoose(row.concept.name);
    return button;
  });
  const header = make("div", { class: "row" }, make("span", {}, ...title), ...scales.map(axis));
  return make("div", { class: `scales-${scales.length}` }, header, ...buttons);
}

const tag = (text) => [" ", make("span", { class: "tag" }, text)];

/** Every number of the rows, in order of rank. */
function fullTable(method, rows, choice) {
  const label = (row) => {
    const variance = row.variance === null ? "" : `, variance ${threeDigits(row.variance)}`;
    const score = make("small", { class: "score" }, `score ${threeDigits(row.score ?? 0)}${variance}`);
    const name = make("span", {}, make("bdi", {}, row.concept.name), ...(row.role > 1 ? tag("in a rule") : []), " ", score);
    return make("span", { class: "named" }, make("span", { class: "rank" }, row.rank), name);
  };
  const title = ["Rank by ", term("score", "score"), ", and concept"];
  return conceptTable({ title, label, scales: scalesOf(method, rows), rows, ...choice });
}

/** The few concepts to read first, with reliance before effect. The mean is there only for a method with no effect. */
function headlineTable(method, rows, choice) {
  const [mean, ...others] = scalesOf(method, rows);
  const scales = others.some(({ key }) => key === "effect") ? others.reverse() : [...others, mean];
  const isDriver = (row) => method.drivers?.some(({ concepts }) => concepts.some(([position]) => position === row.position));
  const label = (row) => make("span", {}, make("bdi", {}, row.concept.name), ...(isDriver(row) ? tag("driver") : []));
  return conceptTable({ title: ["Concept"], label, scales, rows, ...choice });
}

/** One driver: its concepts with their probabilities, and its weight. `nameAt` gives a position's concept. */
function driverItem({ concepts, more, weight }, nameAt, onChoose) {
  const members = concepts.flatMap(([position, probability], at) => {
    const button = make("button", { type: "button", class: "member" }, make("bdi", {}, nameAt(position)), ` ${Math.round(100 * probability)}%`);
    button.onclick = () => onChoose(nameAt(position));
    return at ? [" or ", button] : [button];
  });
  const [value, low, high] = weight.map((number) => signed(number.toFixed(2))), way = weight[0] > 0 ? "for" : "against";
  const size = make("span", { class: "weight" }, make("b", { class: way }, way), ` the class, with a weight of ${value} (${low} to ${high})`);
  return make("li", {}, ...members, more ? ` or ${counted(more)} more` : "", " ", size);
}

/** Each method's first five concepts, with every method's rank and direction. `tables` has each method's rows. */
function sideBySide(methods, tables) {
  const leading = tables.flat().filter((row) => row.rank <= 5 && row.score > 0);
  const concepts = [...new Set(leading.sort((one, other) => one.rank - other.rank).map((row) => row.concept))];
  const rank = (row) => {
    if (!row?.score) return make("td", { class: "number quiet" }, row ? "no weight" : "not explained");
    const way = row.score > 0 ? "for" : "against";
    return make("td", { class: "number" }, `${row.rank} `, make("span", { class: way }, way));
  };
  const line = (concept) => {
    const ranks = tables.map((rows) => rank(rows.find((row) => row.concept === concept)));
    return make("tr", {}, make("td", {}, make("bdi", {}, concept.name)), ...ranks);
  };
  const header = make("tr", {}, make("th", {}, "Concept"), ...methods.map(({ name }) => make("th", { class: "number" }, name)));
  return concepts.length ? make("table", { class: "data" }, make("thead", {}, header), make("tbody", {}, ...concepts.map(line))) : null;
}
