// The form that starts a job. Each file is sent as soon as it is chosen, and the form then names it by its id.
const jobForm = byId("new-job");
const uploads = new Map();

function complain(field, detail) {
  const pieces = detail.split("`").map((piece, at) => (at % 2 ? make("code", {}, piece) : piece));
  field.querySelector(":scope > .problem").replaceChildren(...pieces);
  if (!detail) return;
  field.closest("details")?.setAttribute("open", "");
  field.scrollIntoView({ block: "center" });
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

function forget(field) {
  uploads.get(field)?.request.abort();
  uploads.delete(field);
  field.querySelector("[type=hidden]").value = "";
  field.querySelector("output").textContent = "or drop it here";
  field.querySelector(".remove").hidden = field.querySelector("progress").hidden = true;
  complain(field, "");
}

function send(field, entries, isFolder) {
  const visible = entries.filter(([path]) => !isFolder || !path.split("/").slice(1).some((step) => step.startsWith(".")));
  if (!visible.length) return;
  forget(field);
  const content = isFolder ? tar(visible) : visible[0][1];
  const what = isFolder ? `${visible.length.toLocaleString("en")} files` : visible[0][0];
  const request = new XMLHttpRequest(), body = new FormData(), bar = field.querySelector("progress");
  const megabytes = (content.size / 1e6).toFixed(1);
  field.querySelector("output").textContent = `Sending ${what}`;
  field.querySelector(".remove").hidden = bar.hidden = false;
  body.append("file", content, "file");
  request.open("POST", `${jobForm.getAttribute("data-uploads")}?as_zip=${Boolean(isFolder) && field.dataset.field === "model"}`);
  request.setRequestHeader("X-CSRF-Token", jobForm.elements.csrf.value);
  request.responseType = "json";
  request.upload.onprogress = ({ loaded, total }) => (bar.value = loaded / total);
  const ended = new Promise((done) => {
    request.onabort = () => done(true);
    request.onload = request.onerror = () => {
      if (request.status === 200) {
        bar.hidden = true;
        field.querySelector("[type=hidden]").value = request.response.id;
        field.querySelector("output").textContent = `\u2713 ${what}, ${megabytes} MB`;
      } else {
        const detail = request.response?.detail ?? "The upload broke off, or a proxy refused its size. Try again.";
        done(false);
        forget(field);
        complain(field, detail);
      }
      done(true);
    };
  });
  uploads.set(field, { request, ended });
  request.send(body);
}

function fieldOf({ code, detail, part }) {
  const named = { unknown_architecture: "architecture", unknown_encoder: "encoder", missing_part: part === "concepts" && "concept_lines" };
  const typed = part === "concepts" && jobForm.elements.concept_lines.value.trim() && "concept_lines";
  const preprocess = (code === "preprocessing_unknown" || (part === "options" && detail.includes("model.preprocess"))) && "preprocess";
  const name = named[code] || preprocess || typed || (part === "options" && /class.names/i.test(detail) ? "class_names" : part);
  const fields = [...jobForm.querySelectorAll("[data-field]")];
  return fields.find((field) => field.dataset.field === name) ?? fields.at(-1);
}

async function start(event) {
  event.preventDefault();
  const button = jobForm.querySelector(".primary");
  for (const field of jobForm.querySelectorAll("[data-field]")) complain(field, "");
  button.disabled = true;
  byId("sending").textContent = "Sending and checking the files\u2026";
  try {
    if ((await Promise.all([...uploads.values()].map(({ ended }) => ended))).every(Boolean)) {
      const response = await fetch(jobForm.action, { method: "POST", body: new URLSearchParams(new FormData(jobForm)) });
      const answer = await response.json();
      if (response.ok) location.assign(answer.page);
      else complain(fieldOf(answer), answer.code === "unknown_artifact" ? "This file is no longer kept. Choose it again." : answer.detail);
    }
  } catch {
    complain(fieldOf({}), "The service did not answer. Try again.");
  }
  button.disabled = false;
  byId("sending").textContent = "";
}

if (jobForm) {
  jobForm.onsubmit = start;
  // The browser would leave the form, to show a file that was dropped beside its field.
  document.ondragover = document.ondrop = (event) => event.preventDefault();
  for (const field of jobForm.querySelectorAll(".drop")) {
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
}
