// A part of the page that is marked `data-live` is fetched again every so many milliseconds.
const live = document.querySelector("[data-live]");
let lastFetched = live?.innerHTML, stepStart;

function showTimeLeft() {
  const bar = byId("progress");
  if (!bar?.hasAttribute("value")) return;
  if (stepStart?.stage !== bar.dataset.stage || stepStart.max !== bar.max || stepStart.done > bar.value) {
    stepStart = { stage: bar.dataset.stage, max: bar.max, done: bar.value, time: Date.now() };
  }
  if (bar.value > stepStart.done) stepStart.pace = stepStart.seen === bar.value ? stepStart.pace : (Date.now() - stepStart.time) / (bar.value - stepStart.done);
  stepStart.seen = bar.value;
  if (!stepStart.pace) return;
  const seconds = ((bar.max - bar.value) * stepStart.pace) / 1000;
  const left = seconds < 90 ? `${Math.max(5, 5 * Math.round(seconds / 5))} seconds` : `${Math.round(seconds / 60)} minutes`;
  byId("time-left").textContent = `About ${left} left in this step.`;
}

function allowComparing() {
  if (byId("compare")) byId("compare").disabled = live.querySelectorAll(":checked").length !== 2;
}

async function refresh() {
  try {
    const response = document.hidden ? null : await fetch(location.href);
    if (response?.status === 401 || response?.status === 404) return location.reload();
    if (response?.ok) {
      const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("[data-live]");
      if (!fresh) return location.reload();
      if (fresh.innerHTML !== lastFetched) {
        const ticked = [...live.querySelectorAll(":checked")].map((box) => box.id);
        const focused = document.activeElement;
        const again = (element) => (focused.id ? element.id === focused.id : element.href === focused.href);
        const hadFocus = live.contains(focused);
        lastFetched = fresh.innerHTML;
        live.replaceChildren(...fresh.childNodes);
        for (const id of ticked) if (byId(id)) byId(id).checked = true;
        if (hadFocus) [...live.querySelectorAll("a, button, input")].find(again)?.focus();
      }
      allowComparing();
      showTimeLeft();
    }
  } catch {
    // The service is briefly unreachable.
  }
  setTimeout(refresh, live.dataset.live);
}

if (live) {
  live.onchange = allowComparing;
  addEventListener("pageshow", allowComparing);
  showTimeLeft();
  setTimeout(refresh, live.dataset.live);
}
