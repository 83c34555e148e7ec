// The report's classes. The URL alone determines what is shown, so Back, a link and a saved page all agree.
// What the URL asks for and the page lacks is never replaced by something else: a notice says that it is missing.
const data = JSON.parse(byId("data").textContent), pictures = new Map(), concepts = new Map();
const classes = new Map(data.classes.map(([index, name, predicted]) => [String(index), { index, name, predicted }]));
let shown = data.first, isTouched = false;

/** The page comes with one class, and the others follow at its end. */
function take(part) {
  for (const entry of part.classes) Object.assign(classes.get(String(entry.index)), entry);
  for (const [position, concept] of part.concepts) concepts.set(position, concept);
  for (const [name, picture] of part.pictures) pictures.set(name, picture);
}

function unpack([position, rank, role, significant, score, variance, ...numbers]) {
  const [mean, effect, reliance] = [0, 2, 4].map((at) => [numbers[at] ?? null, numbers[at + 1] ?? null]);
  return { position, concept: concepts.get(position), rank, role, significant, score, variance, mean, effect, reliance };
}

const isNamed = (name, wanted) => name.toLowerCase() === wanted?.trim().toLowerCase();
const notice = (code, ...words) => byId("notices").append(make("p", { class: "notice", "data-code": code }, ...words));

/** The choice is also set as an attribute, since a copy that the browser saves keeps only those. */
function fillSelect(id, options, chosen) {
  const listed = options.some(([value]) => value === chosen) ? options : [["", "\u2013"], ...options];
  byId(id).replaceChildren(...listed.map(([value, text]) => new Option(text, value, value === chosen, value === chosen)));
}

function noticeMissingConcept(entry) {
  if (!data.concepts.some((name) => isNamed(name, shown.concept))) return notice("no_concept", "The job has no concept ", quoted(shown.concept), ".");
  const query = new URLSearchParams({ class_index: entry.index, top: "all" });
  const way = servedJob
    ? [make("a", { href: `?${query}#${new URLSearchParams({ class: entry.index, concept: shown.concept })}` }, "Open this class with all of its concepts")]
    : ["To get all of its concepts, run ", make("code", {}, `uace report JOB --class-index ${entry.index} --top all --output class.html`)];
  notice("concept_left_out", "This page leaves out ", quoted(shown.concept), " for this class. ", ...way, ".");
}

function chooseConcept(name) {
  choose({ concept: name }, "replaceState");
  byId("plot").querySelector("[aria-pressed=true]").focus({ preventScroll: true });
  byId("evidence").scrollIntoView({ block: "nearest" });
}

/** What a class opens on: its drivers, and the concepts of its headline. */
function showHeadline(method, rows, choice) {
  const heading = make("h3", {}, term("driver", "Drivers"));
  const items = method.drivers?.map((driver) => driverItem(driver, (position) => data.concepts[position], choice.onChoose));
  if (items?.length) byId("drivers").append(heading, make("ol", {}, ...items));
  else if (items || !rows.length) byId("drivers").append(items ? heading : "", make("p", { class: "no-driver" }, "No concept is a clear driver."));
  if (rows.length) byId("headline").append(make("h3", {}, "Concepts to read first"), headlineTable(method, rows, choice));
}

/** Two classes that mirror each other share one table. A link turns it round. */
function showOpposite(entry, method) {
  const other = classes.get(String(1 - entry.index));
  const address = new URLSearchParams({ class: other.index, method: method.name });
  const link = make("a", { href: `#${address}` }, "Show it for ", quoted(other.name));
  byId("opposite").append("What counts against ", quoted(entry.name), " counts for ", quoted(other.name), ". ", link, ".");
  if (other.predicted === 0) notice("class_never_predicted", "The model predicts ", quoted(other.name), " for none of the images. Add images of it.");
}

function showRanking(entry, method) {
  const all = method.rows.map(unpack);
  const asked = all.find((row) => isNamed(row.concept.name, shown.concept));
  const rows = all.filter((row) => row.role || row === asked || shown.rows === "all");
  const headline = method.headline.map((position) => all.find((row) => row.position === position));
  const chosen = shown.concept ? asked : (headline[0] ?? rows[0]), choice = { chosen, onChoose: chooseConcept };
  if (!data.isUnreadable) showHeadline(method, headline, choice);
  if (shown.concept && !asked) noticeMissingConcept(entry);
  const fit = method.r2 === null ? "" : `Held-out R\u00b2 ${signed(method.r2.toFixed(2))}. `;
  const which = rows.length < data.concepts.length ? `${counted(rows.length)} of ${counted(data.concepts.length)} concepts, with their ranks among all.` : "";
  const decoys = entry.decoys === null ? [] : [" ", term("decoy", "Decoys"), ` reach an effect of \u00b1${entry.decoys.toFixed(2)}.`];
  byId("fit").replaceChildren(fit, which, ...decoys);
  byId("plot").replaceChildren(fullTable(method, rows, choice));
  const more = make("button", { type: "button" }, `Show all ${counted(all.length)}`);
  more.onclick = () => choose({ rows: "all" }, "replaceState");
  byId("more").replaceChildren(rows.length < all.length && all.length === data.concepts.length ? more : "");
  byId("ranking").hidden = false;
  if (chosen) showEvidence(chosen.concept);
}

function showEvidence({ name, alignment, auc, evidence }) {
  const figure = (image) =>
    pictures.has(image)
      ? make("figure", {}, make("button", { type: "button", class: "zoom" }, make("img", { src: pictures.get(image), alt: image })))
      : make("figure", {}, make("figcaption", {}, image));
  const strip = ([key, title]) =>
    evidence[key].length ? [make("h3", {}, title), make("div", { class: "strip" }, ...evidence[key].map(figure))] : [];
  byId("evidence").hidden = false;
  byId("evidence").replaceChildren(
    make("h2", {}, "What counts as ", quoted(name)),
    make(
      "p",
      { class: "quiet" },
      ...["The model's features predict it with an ", term("alignment", "alignment"), ` of ${alignment.toFixed(2)}.`],
      auc === null ? "" : ` The encoder matches its annotations with an AUC of ${auc.toFixed(2)}, where 0.5 is chance.`,
    ),
    ...Object.entries({ most: "Most", ambiguous: "Halfway", least: "Least" }).flatMap(strip),
  );
}

function showMethods(entry) {
  const table = entry.methods.length > 1 && sideBySide(entry.methods, entry.methods.map(({ rows }) => rows.map(unpack)));
  if (!table) return;
  byId("side-by-side").hidden = false;
  byId("side-by-side").replaceChildren(
    make("h2", {}, "Methods side by side for ", quoted(entry.name)),
    make("p", { class: "quiet" }, `Each method's top five concepts. The table shows how every method ranks them among all ${counted(data.concepts.length)}, and whether they count for the class or against it.`),
    table,
  );
}

/** The classes that fit what is typed in "Find a class", the closest first. */
function matching() {
  const wanted = byId("filter").value.trim().toLowerCase(), all = [...classes.values()];
  const closeness = ({ name, index }) => {
    const own = name.toLowerCase();
    return [own === wanted, String(index) === wanted, own.startsWith(wanted), own.includes(wanted), true].indexOf(true);
  };
  return wanted ? all.filter((entry) => closeness(entry) < 4).sort((one, other) => closeness(one) - closeness(other)) : all;
}

function classOption({ index, name, predicted }) {
  return [String(index), `${name}${name === String(index) ? "" : ` (${index})`}${predicted === 0 ? ", never predicted" : ""}`];
}

function show() {
  const listed = matching(), entry = listed.find(({ index }) => String(index) === String(shown.class));
  fillSelect("class", listed.map(classOption), String(entry?.index));
  byId("shown").replaceChildren(...(entry ? ["Concepts for ", quoted(entry.name)] : ["Concepts by class"]));
  for (const id of ["notices", "opposite", "drivers", "headline", "plot"]) byId(id).replaceChildren();
  byId("classes").hidden = data.isMirrored && Boolean(entry);
  for (const id of ["ranking", "evidence", "side-by-side"]) byId(id).hidden = true;
  if (!listed.length) return notice("no_match", "No class matches.");
  if (!entry) return notice("no_class", "This report has no class ", quoted(shown.class), ". Choose another, or open a report that is not filtered.");
  if (!entry.methods) return notice("not_loaded", document.readyState === "loading" ? "This class is still loading." : "The page did not load completely. Reload it.");

  const method = shown.method ? entry.methods.find(({ name }) => name === shown.method) : entry.methods[0];
  fillSelect("method", entry.methods.map(({ name }) => [name, name]), method?.name);
  byId("methods").hidden = Boolean(method) && entry.methods.length < 2;
  if (!method) return notice("no_method", "This report has no method ", quoted(shown.method), ".");
  byId("shown").append(" ", make("span", { class: "quiet" }, `by ${method.name}`));
  if (data.isUnreadable) notice("concepts_not_readable", "No concept does clearly better than unrelated words, so do not trust this ranking.");
  if (data.isMirrored) showOpposite(entry, method);
  if (entry.predicted === 0) {
    notice("class_never_predicted", "The model predicts this class for none of the images. These numbers describe a logit that is never the highest, not what makes the model choose the class. Add images of it.");
  }
  if (method.explained) showRanking(entry, method);
  else notice("class_unexplained", "The concepts do not explain this class, so their importances are unknown, not zero.");
  showMethods(entry);
}

function choose(change, how) {
  shown = { ...shown, ...change };
  if (!shown.concept || !isNamed(shown.concept, byId("look-up").value)) byId("look-up").value = "";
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
  if ("class" in asked || !location.hash) shown = "class" in asked ? asked : data.first;
  byId("filter").value = byId("look-up").value = "";
  show();
  if ("class" in asked) byId("concepts").scrollIntoView();
}

if (classes.size) {
  take(data.opening);
  byId("search").hidden = classes.size <= 15;
  byId("concept-names").replaceChildren(...data.concepts.map((name) => make("option", { value: name })));
  byId("class").onchange = ({ target }) => choose({ class: target.value, concept: null }, "pushState");
  byId("method").onchange = ({ target }) => choose({ method: target.value }, "pushState");
  byId("filter").oninput = () => choose({ class: matching()[0]?.index ?? shown.class, concept: null }, "replaceState");
  // A whole name shows at once. Anything else waits for Enter, and then gets a notice.
  const lookUp = () => choose({ concept: byId("look-up").value.trim() || null }, "replaceState");
  byId("look-up").oninput = ({ target }) => data.concepts.some((name) => isNamed(name, target.value)) && lookUp();
  byId("look-up").onkeydown = ({ key }) => key === "Enter" && lookUp();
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
}
