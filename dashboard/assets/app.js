// The pages work without this script. It adds the theme switch, the keyboard and live updates.
"use strict";

const root = document.documentElement;
const all = (selector) => [...document.querySelectorAll(selector)];

function switchTheme() {
  const isDark = root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  localStorage.setItem("sagabus-theme", root.dataset.theme);
}

function moveRow(step) {
  const rows = all("[data-row]");
  const next = Math.max(rows.indexOf(document.activeElement) + step, 0);
  rows[Math.min(next, rows.length - 1)]?.focus();
}

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (target instanceof HTMLDetailsElement) target.open = true;
}

// What a control leads to names it. Its position does not, since rows come and go.
const nameOf = (control) => [control.tagName, control.getAttribute("href"), control.closest("[id]").id, control.name, control.value].join(" ");
const namesakes = (name) => all("main a, main summary, main button").filter((control) => nameOf(control) === name);

// replaceContent keeps the reader's place: what is open, scrolled and focused.
function replaceContent(main, fresh) {
  const focused = main.contains(document.activeElement) && nameOf(document.activeElement);
  const nth = namesakes(focused).indexOf(document.activeElement);
  const open = all("main details[open]").map((details) => details.id);
  const scrolled = all("main .scroll, main pre").map((box) => [box.scrollLeft, box.scrollTop]);
  main.replaceChildren(...fresh.childNodes);
  for (const details of all("main details")) details.open = open.includes(details.id);
  all("main .scroll, main pre").forEach((box, i) => box.scrollTo(...(scrolled[i] ?? [0, 0])));
  if (focused) (namesakes(focused)[nth] ?? namesakes(focused)[0] ?? main).focus({ preventScroll: true });
}

async function keepFresh(button) {
  const [interval, lateAfter, giveUpAfter] = [3000, 5000, 60000];
  let isOutOfDate = false;
  // hold says why the page must stay as it is, if it must.
  const hold = () => {
    if (button.ariaPressed !== "true") return "paused";
    if (document.activeElement?.matches("main input, main textarea")) return "paused while you type";
    return getSelection().isCollapsed ? "" : "paused while text is selected";
  };
  const show = () => {
    button.textContent = hold() || (isOutOfDate ? "out of date" : "live");
    button.classList.toggle("held", hold() !== "");
    button.classList.toggle("bad", !hold() && isOutOfDate);
  };
  button.addEventListener("click", () => {
    button.ariaPressed = String(button.ariaPressed !== "true");
    show();
  });
  for (const event of ["selectionchange", "focusin", "focusout"]) document.addEventListener(event, show);
  // A slow back end is asked less often.
  for (let took = 0; ; ) {
    await new Promise((resolve) => setTimeout(resolve, Math.max(interval, 4 * took)));
    if (hold() || document.hidden) continue;
    const began = performance.now();
    const late = setTimeout(() => show((isOutOfDate = true)), lateAfter);
    const response = await fetch(location.origin + location.pathname + location.search, { signal: AbortSignal.timeout(giveUpAfter) }).catch(() => null);
    const text = response?.ok ? await response.text().catch(() => "") : "";
    clearTimeout(late);
    const fresh = new DOMParser().parseFromString(text, "text/html");
    const main = fresh.getElementById("main");
    // After a failure it asks again soon, or a server that is back would go unnoticed.
    took = main ? Math.min(performance.now() - began, 15000) : 0;
    document.getElementById("results").append(...(fresh.getElementById("results")?.children ?? []));
    if (main && !hold()) replaceContent(document.getElementById("main"), main);
    isOutOfDate = !main;
    show();
  }
}

addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, textarea")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const control = all("[data-key]").find((element) => element.dataset.key === event.key);
  if (control) control.click();
  else if (event.key === "/") document.getElementById("find").focus();
  else if (event.key === "j") moveRow(1);
  else if (event.key === "k") moveRow(-1);
  else return;
  event.preventDefault();
});

// A second click would ask for the same messages again.
addEventListener("submit", (event) => {
  const form = event.target;
  if (form.method !== "post") return;
  if (form.ariaBusy) event.preventDefault();
  form.ariaBusy = "true";
});
addEventListener("pageshow", () => all("form").forEach((form) => (form.ariaBusy = null)));
addEventListener("hashchange", openTarget);

addEventListener("DOMContentLoaded", () => {
  document.getElementById("theme").addEventListener("click", switchTheme);
  openTarget();
  const live = document.getElementById("live");
  if (live) keepFresh(live);
});

// Last, since a browser that blocks storage throws here.
root.dataset.theme = localStorage.getItem("sagabus-theme") ?? "";
