// A form that is marked `data-remember` comes back after a reload or Back just as it was left, with its uploaded files.
// Browsers restore only some fields, so such a form has `autocomplete="off"`, and its changes are kept here for each
// entry of the history.
const visit = history.state?.visit ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
history.replaceState({ visit }, "");

const recall = (key) => JSON.parse(sessionStorage.getItem(key) ?? "{}");

function remember(control) {
  const form = control.form;
  if (!(form?.hasAttribute("data-remember") && control.name)) return;
  const value = control.type === "checkbox" && !control.checked ? "" : control.value;
  const key = `${visit} ${form.id}`;
  sessionStorage.setItem(key, JSON.stringify({ ...recall(key), [control.name]: value }));
}

function setValue(control, value) {
  control.value = value;
  remember(control);
}

for (const form of document.querySelectorAll("[data-remember]")) {
  const kept = recall(`${visit} ${form.id}`);
  for (const control of [...form.elements].filter(({ name }) => name in kept)) {
    if (["checkbox", "radio"].includes(control.type)) control.checked = control.value === kept[control.name];
    else control.value = kept[control.name];
    if (kept[control.name]) control.closest("details")?.setAttribute("open", "");
  }
}
document.addEventListener("input", ({ target }) => remember(target));
