// Forms are posted from here and not by the browser. So a refusal, an outage or an expired session leaves the page as it
// is, and the history holds only pages that can be loaded again.
const signInDialog = byId("sign-in-again");
const signInForm = signInDialog.querySelector("form");
const NO_ANSWER = { code: "no_answer", detail: "The service did not answer. Try again." };

/** Show a message, with its backticks as code, in the `.problem` of a form or a field. */
function showProblem(holder, detail) {
  const pieces = detail.split("`").map((piece, at) => (at % 2 ? make("code", {}, piece) : piece));
  holder.querySelector(":scope > .problem").replaceChildren(...pieces);
}

/** Take the CSRF token of the present cookie, which changes when a session ends or another tab signs in. */
async function renewToken() {
  const text = await (await fetch(signInForm.action)).text();
  const fresh = new DOMParser().parseFromString(text, "text/html");
  for (const input of document.querySelectorAll("[name=csrf]")) input.value = fresh.querySelector("[name=csrf]").value;
  if (byId("who") && fresh.getElementById("who")) byId("who").textContent = fresh.getElementById("who").textContent;
}

function askForKey() {
  if (!signInDialog.open) signInDialog.showModal();
  return new Promise((done) => signInDialog.addEventListener("close", done, { once: true }));
}

/** Call `send` with the CSRF token and return its answer, which has a `code` if it is an error. Sign in first if need be. */
async function withSession(send) {
  const attempt = async () => {
    const answer = await send(signInForm.elements.csrf.value);
    if (answer.code !== "stale_form") return answer;
    await renewToken();
    return send(signInForm.elements.csrf.value);
  };
  try {
    let answer = await attempt();
    if (answer.code !== "unauthorized") return answer;
    await askForKey();
    answer = await attempt();
    return answer.code === "unauthorized" ? { ...answer, detail: "You are signed out. Try again, and sign in." } : answer;
  } catch {
    return NO_ANSWER;
  }
}

function post(url, fields, options = {}) {
  return withSession(async (token) => {
    const body = new URLSearchParams(fields);
    body.set("csrf", token);
    return (await fetch(url, { method: "POST", body, headers: { Accept: "application/json" }, ...options })).json();
  });
}

function postForm(form, button) {
  // A button named `action` would hide the form's property of that name.
  return post(form.getAttribute("action"), new FormData(form, button));
}

/** A form may set `send` and `refuse`, to send itself and to show an error in its own way. */
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (form.getAttribute("method") !== "post") return;
  event.preventDefault();
  if (form.ariaBusy) return;
  form.ariaBusy = "true";
  showProblem(form, "");
  const answer = await (form.send ?? postForm)(form, event.submitter);
  if (answer.code) {
    form.ariaBusy = null;
    if (form.refuse) form.refuse(answer);
    else showProblem(form, answer.detail);
  } else if (form === signInForm) {
    form.reset();
    form.ariaBusy = null;
    signInDialog.close();
  } else {
    if (form.id === "sign-out") sessionStorage.clear();
    location.assign(answer.page);
  }
});

addEventListener("pageshow", () => {
  for (const form of document.forms) form.ariaBusy = null;
});
