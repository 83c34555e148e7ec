"use strict";
// Users' text only ever becomes text nodes and attribute values.
const byId = (id) => document.getElementById(id);

function make(tag, attributes, ...children) {
  const drawn = ["svg", "line", "circle", "text"].includes(tag);
  const element = document.createElementNS(`http://www.w3.org/${drawn ? "2000/svg" : "1999/xhtml"}`, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

/** A number with a real minus sign, and none before zero. */
const signed = (text) => text.replace(/^-(?=[0.]+$)/, "").replaceAll("-", "\u2212");

byId("enlarged").close();
document.addEventListener("click", ({ target }) => {
  const image = target.closest(".zoom")?.querySelector("img");
  if (target.closest("#enlarged")) byId("enlarged").close();
  if (!image) return;
  byId("enlarged").replaceChildren(image.cloneNode(), make("p", {}, image.alt, " ", make("button", {}, "Close")));
  byId("enlarged").showModal();
});

/** The job's id, if this page is its report and came from the service. */
const servedJob = location.protocol.startsWith("http") && location.pathname.match(/\/([0-9a-f-]{36})\/report\.html$/)?.[1];

if (byId("way-back")) {
  byId("way-back").hidden = !servedJob;
  if (servedJob) byId("way-back").firstChild.href = `../../app/jobs/${servedJob}`;
}
