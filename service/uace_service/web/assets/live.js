// A part of the page that is marked `data-live` is fetched again every so many milliseconds.
const live = document.querySelector("[data-live]");
const ANSWER_TIMEOUT = 10_000;
// The first progress that was seen of the current step, and the latest, each with its time.
let firstSeen, lastSeen;
let lastFetched;

/** Return the seconds that the step still needs, or null if its pace is unknown or it has stopped moving. */
function secondsLeft(bar) {
  const now = { step: `${bar.dataset.stage} ${bar.max}`, done: bar.value, time: Date.now() };
  if (firstSeen?.step !== now.step || lastSeen.done > now.done) firstSeen = lastSeen = now;
  if (now.done > lastSeen.done) lastSeen = now;
  if (lastSeen === firstSeen) return null;
  const needed = ((bar.max - now.done) * (lastSeen.time - firstSeen.time)) / (lastSeen.done - firstSeen.done);
  return now.time - lastSeen.time > needed + 5000 ? null : needed / 1000;
}

function showTimeLeft() {
  if (!byId("progress")?.hasAttribute("value")) return;
  const seconds = secondsLeft(byId("progress"));
  const left = seconds < 90 ? `${Math.max(5, 5 * Math.round(seconds / 5))} seconds` : `${Math.round(seconds / 60)} minutes`;
  byId("time-left").textContent = seconds === null ? "" : `About ${left} left in this step.`;
}

function showOffline(isOffline) {
  byId("offline").hidden = !isOffline;
  if (!isOffline) return;
  firstSeen = undefined;
  byId("time-left")?.replaceChildren();
}

function allowComparing() {
  if (byId("compare")) byId("compare").disabled = live.querySelectorAll(":checked").length !== 2;
}

function replaceLive(fresh) {
  const ticked = [...live.querySelectorAll(":checked")].map((box) => box.id);
  const focused = document.activeElement;
  const again = (element) => (focused.id ? element.id === focused.id : element.href === focused.href);
  const hadFocus = live.contains(focused);
  lastFetched = fresh.innerHTML;
  live.replaceChildren(...fresh.childNodes);
  for (const id of ticked) if (byId(id)) byId(id).checked = true;
  if (hadFocus) [...live.querySelectorAll("a, button, input")].find(again)?.focus();
  showLocalTimes(live);
}

async function update() {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(ANSWER_TIMEOUT) });
  if (response.status === 401 || response.status === 404) return location.reload();
  showOffline(!response.ok);
  if (!response.ok) return;
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("[data-live]");
  if (!fresh) return location.reload();
  // A click is lost if its target is replaced between the press and the release.
  if (fresh.innerHTML !== lastFetched && !live.matches(":active")) replaceLive(fresh);
  allowComparing();
  showTimeLeft();
}

async function refresh() {
  if (!document.hidden) await update().catch(() => showOffline(true));
  setTimeout(refresh, live.dataset.live);
}

if (live) {
  lastFetched = live.innerHTML;
  live.onchange = allowComparing;
  addEventListener("pageshow", allowComparing);
  showTimeLeft();
  setTimeout(refresh, live.dataset.live);
}
