// The form that starts a job. Each file is sent as soon as it is chosen, and the form then names it by its id.
const jobForm = byId("new-job");
// The uploads that are under way, by their field.
const uploads = new Map();

function complain(field, detail) {
  showProblem(field, detail);
  field.closest("details")?.setAttribute("open", "");
  field.querySelector(":scope > .problem").scrollIntoView({ block: "center" });
}

/** A tar of [path, file] pairs. It only points at the files, so a folder of any size takes no memory. */
function tar(entries) {
  const bytes = (text) => new TextEncoder().encode(text);
  const member = (type, content, size) => {
    const header = new Uint8Array(512);
    for (const [at, text] of [[0, "file"], [100, "0000644"], [124, size.toString(8).padStart(12, "0")], [148, " ".repeat(8)], [156, type], [257, "ustar  "]]) {
      header.set(bytes(text), at);
    }
    header.set(bytes(`${header.reduce((sum, byte) => sum + byte, 0).toString(8).padStart(6, "0")}\0`), 148);
    return [header, content, new Uint8Array((512 - (size % 512)) % 512)];
  };
  const named = ([path, file]) => [...member("L", bytes(path), bytes(path).length), ...member("0", file, file.size)];
  return new Blob([...entries.flatMap(named), new Uint8Array(1024)]);
}

async function filesUnder(entry) {
  if (entry.isFile) return [[entry.fullPath.slice(1), await new Promise((done, fail) => entry.file(done, fail))]];
  const reader = entry.createReader(), found = [];
  for (let some; (some = await new Promise((done, fail) => reader.readEntries(done, fail))).length; ) {
    for (const inner of await Promise.all(some.map(filesUnder))) for (const pair of inner) found.push(pair);
  }
  return found;
}

function showFile(field) {
  const [id, name] = field.querySelectorAll("[type=hidden]");
  field.querySelector("output").textContent = id.value ? `\u2713 ${name.value || "The earlier job's file"}` : "or drop it here";
  field.querySelector(".remove").hidden = !id.value;
  field.querySelector("progress").hidden = true;
}

function setFile(field, id, name) {
  const [idInput, nameInput] = field.querySelectorAll("[type=hidden]");
  setValue(idInput, id);
  setValue(nameInput, name);
  showFile(field);
}

function forget(field) {
  uploads.get(field)?.request?.abort();
  uploads.delete(field);
  setFile(field, "", "");
  showProblem(field, "");
}

/** Post one file, showing its progress, and return the service's answer. */
function transfer(upload, token) {
  const request = (upload.request = new XMLHttpRequest());
  const body = new FormData();
  body.append("file", upload.content, "file");
  request.open("POST", new URL(`uploads?as_zip=${upload.asZip}`, jobForm.action));
  request.setRequestHeader("X-CSRF-Token", token);
  request.responseType = "json";
  request.upload.onprogress = ({ loaded, total }) => (upload.bar.value = loaded / total);
  request.send(body);
  const brokeOff = { code: "no_answer", detail: "The upload was interrupted, or a proxy refused it as too large. Try again." };
  return new Promise((done) => (request.onloadend = () => done(request.response ?? brokeOff)));
}

function send(field, entries, isFolder) {
  const visible = entries.filter(([path]) => !isFolder || !path.split("/").slice(1).some((step) => step.startsWith(".")));
  if (!visible.length) return;
  forget(field);
  const [path, file] = visible[0];
  const folder = path.includes("/") ? `${path.split("/")[0]}, ` : "";
  const name = isFolder ? `${folder}${visible.length.toLocaleString("en")} files` : path;
  const upload = {
    content: isFolder ? tar(visible) : file,
    asZip: Boolean(isFolder) && field.dataset.field === "model",
    bar: field.querySelector("progress"),
  };
  field.querySelector("output").textContent = `Sending ${name}`;
  field.querySelector(".remove").hidden = upload.bar.hidden = false;
  uploads.set(field, upload);
  upload.succeeded = withSession((token) => transfer(upload, token)).then((answer) => {
    if (uploads.get(field) !== upload) return true; // It was removed or replaced.
    forget(field);
    if (answer.code) complain(field, answer.detail);
    else setFile(field, answer.id, name);
    return !answer.code;
  });
}

/** Put a file's text in the field's box, where it can be read and changed. */
function load(field, file) {
  const reader = new FileReader();
  reader.onloadend = () => {
    const isText = reader.result !== null && !/[\0\ufffd]/.test(reader.result);
    showProblem(field, isText ? "" : `${file.name} is not UTF-8 or UTF-16 text. Save it as UTF-8.`);
    if (isText) setValue(field.querySelector("textarea"), reader.result);
  };
  reader.readAsText(file);
}

/** Return the field that an error is about, or else the form. */
function fieldOf({ code, detail, part }) {
  const has = (name) => jobForm.elements[name]?.value.trim();
  let name = { unknown_architecture: "architecture", unknown_encoder: "encoder", preprocessing_unknown: "preprocess" }[code];
  if (part === "concepts" && (code === "missing_part" || has("concept_lines"))) name ??= "concept_lines";
  if (part === "options" && detail.includes("model.preprocess")) name ??= "preprocess";
  if (part === "options" && /class.names/i.test(detail)) name ??= "class_names";
  if (part !== "options" || has("options")) name ??= part;
  return [...jobForm.querySelectorAll("[data-field]")].find((field) => field.dataset.field === name) ?? jobForm;
}

async function start() {
  for (const field of jobForm.querySelectorAll("[data-field]")) showProblem(field, "");
  byId("sending").textContent = "Sending and checking the files\u2026";
  let answer;
  while (uploads.size && !answer) {
    const succeeded = await Promise.all([...uploads.values()].map((upload) => upload.succeeded));
    if (!succeeded.every(Boolean)) answer = { code: "no_answer", detail: "A file was not uploaded, so no job was started." };
  }
  answer ??= await postForm(jobForm);
  byId("sending").textContent = "";
  return answer;
}

function acceptFiles(field) {
  showFile(field);
  field.querySelector(".remove").onclick = () => forget(field);
  field.onchange = ({ target }) => {
    send(field, [...target.files].map((file) => [file.webkitRelativePath || file.name, file]), target.webkitdirectory);
    target.value = "";
  };
  field.ondrop = async ({ dataTransfer }) => {
    const items = [...dataTransfer.items].filter((item) => item.kind === "file");
    const dropped = items.map((item) => [item.webkitGetAsEntry(), item.getAsFile()]);
    const found = await Promise.all(dropped.map(([entry, file]) => (entry ? filesUnder(entry) : [[file.name, file]])));
    send(field, found.flat(), dropped.length > 1 || dropped[0]?.[0]?.isDirectory);
  };
}

function acceptText(input) {
  const field = input.closest(".field");
  input.onchange = () => {
    if (input.files[0]) load(field, input.files[0]);
    input.value = "";
  };
  field.ondrop = ({ dataTransfer }) => dataTransfer.files[0] && load(field, dataTransfer.files[0]);
}

if (jobForm) {
  jobForm.elements.visit.value = visit;
  jobForm.send = start;
  jobForm.refuse = (answer) => {
    complain(fieldOf(answer), answer.code === "unknown_artifact" ? "This file is no longer kept. Choose it again." : answer.detail);
  };
  jobForm.querySelectorAll(".drop").forEach(acceptFiles);
  jobForm.querySelectorAll(".load input").forEach(acceptText);
  // The browser would leave the form, to show a file that was dropped beside its field.
  document.ondragover = document.ondrop = (event) => event.preventDefault();
  addEventListener("beforeunload", (event) => uploads.size && event.preventDefault());
}
