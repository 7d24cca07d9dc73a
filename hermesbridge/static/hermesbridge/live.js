// Keeps each element with `data-live` and an id current, and sees that a click hits the record that the owner read.
"use strict";
{
  const EVERY_MS = 3000;
  const AIMING_MS = 1500;
  const READING_MS = 1000;
  const PATIENCE_MS = 15000;
  const TOKEN = "input[name=csrfmiddlewaretoken]";
  const BUTTONS = ":is([data-live], .opens-more) :is(button, input[type=submit]):not([data-at-once], .actions *)";
  const served = new WeakMap();
  const timers = new WeakMap();
  let places = new Set();
  let pressed = false;
  let asking = false;
  let heldUntil = 0;

  const hold = (ms) => (heldUntil = Math.max(heldUntil, performance.now() + ms));
  const isHeld = () => pressed || performance.now() < heldUntil;
  const live = (page) => [...page.querySelectorAll("[data-live][id]")];

  // The token is masked anew in each answer, so it is no sign of a change.
  function content(element) {
    const copy = element.cloneNode(true);
    copy.querySelectorAll(`${TOKEN}, .copy`).forEach((each) => each.remove());
    return copy.outerHTML.replaceAll(' aria-disabled="true"', "");
  }

  // A button is known by its whole form: the next row's has the same label.
  const identity = (control) => content(control) + (control.form ? content(control.form) : "");

  function disarm(button) {
    button.ariaDisabled = "true";
    clearTimeout(timers.get(button));
    timers.set(button, setTimeout(() => (button.ariaDisabled = null), READING_MS));
  }

  function place(button) {
    const box = button.getBoundingClientRect();
    return `${Math.round(box.x + scrollX)} ${Math.round(box.y + scrollY)} ${identity(button)}`;
  }

  // A button that has just come to its place is dead for a moment, since a click was meant for what was there before.
  function disarmNewcomers(waking = new Set()) {
    for (const button of document.querySelectorAll(BUTTONS)) {
      if (!places.has(place(button)) || waking.has(place(button))) disarm(button);
    }
  }

  const placesOf = (selector) => new Set([...document.querySelectorAll(selector)].map(place));
  const heading = (details) => details.querySelector("summary").textContent;
  const isAtEnd = (box) => box.matches(".following") && box.scrollTop + box.clientHeight >= box.scrollHeight - 4;

  const TEXT_BOXES = "input[type=text], textarea";
  const isTypedIn = (box) => box.value !== box.defaultValue;
  const twinOf = (box, fresh) =>
    [...fresh.querySelectorAll(TEXT_BOXES)].find((each) => each.name === box.name && target(each) === target(box));
  const target = (box) => box.getAttribute("form") ?? box.closest("form")?.getAttribute("action");

  // Replacing it would lose a selection, a tick, an open menu, or text that has no box to go to.
  function isInUse(old, fresh) {
    const selection = getSelection();
    if (!selection.isCollapsed && selection.containsNode(old, true) && !document.activeElement.matches(TEXT_BOXES)) return true;
    if (old.querySelector("select:focus")) return true;
    if ([...old.querySelectorAll("[type=checkbox]")].some((tick) => tick.checked !== tick.defaultChecked)) return true;
    return [...old.querySelectorAll(TEXT_BOXES)].some((box) => isTypedIn(box) && !twinOf(box, fresh));
  }

  // A half-written answer must not keep a new request off the page, so it moves to the new box.
  function carryText(old, fresh, active) {
    for (const box of old.querySelectorAll(TEXT_BOXES)) {
      const twin = twinOf(box, fresh);
      if (twin && isTypedIn(box)) twin.value = box.value;
      if (twin && box === active) {
        twin.focus({ preventScroll: true });
        twin.setSelectionRange(box.selectionStart, box.selectionEnd);
      }
    }
  }

  function replace(old, fresh) {
    const html = content(fresh);
    if (served.get(old) === html || isInUse(old, fresh)) return;
    const active = document.activeElement;
    const focused = old.contains(document.activeElement) && identity(document.activeElement);
    const opened = new Map([...old.querySelectorAll("details")].map((each) => [heading(each), each.open]));
    const scrolled = new Map([...old.querySelectorAll("pre[id]")].map((box) => [box.id, isAtEnd(box) ? null : box.scrollTop]));
    old.replaceWith(fresh);
    served.set(fresh, html);
    carryText(old, fresh, active);
    const ticks = fresh.querySelectorAll("tr input.action-select");
    if (ticks.length) Actions(ticks); // Django's script for a list's ticks.
    fresh.querySelectorAll("details").forEach((each) => (each.open = opened.get(heading(each)) ?? each.open));
    fresh.querySelectorAll("pre").forEach((box) => (box.scrollTop = scrolled.get(box.id) ?? followed(box)));
    if (focused) {
      [...fresh.querySelectorAll("a, button")].find((each) => identity(each) === focused)?.focus({ preventScroll: true });
    }
  }

  const followed = (box) => (box.matches(".following") ? box.scrollHeight : 0);

  function show(page, board) {
    places = placesOf(BUTTONS);
    const waking = placesOf("button[aria-disabled], input[aria-disabled]");
    for (const old of live(document)) {
      const fresh = page.getElementById(old.id);
      if (fresh) replace(old, fresh.cloneNode(true));
      else old.remove();
    }
    live(page).forEach((panel, n) => {
      if (board && !document.getElementById(panel.id)) {
        served.set(panel, content(panel));
        board.insertBefore(panel, board.children[n] ?? null);
      }
    });
    decorate();
    disarmNewcomers(waking);
  }

  async function refresh() {
    if (asking || document.hidden || isHeld() || !live(document).length) return;
    asking = true;
    const board = document.getElementById("panels");
    const offline = document.getElementById("offline");
    try {
      const headers = { "X-Refresh": "1", "X-Session-Key": sessionKey() };
      const options = { redirect: "manual", headers, signal: AbortSignal.timeout(PATIENCE_MS) };
      const answer = await fetch(board?.dataset.url ?? location.href, options);
      const page = new DOMParser().parseFromString(await answer.text(), "text/html");
      if (isHeld()) return;
      if (answer.type === "opaqueredirect") return location.reload(); // Signed out elsewhere.
      offline.hidden = answer.ok;
      if (answer.ok) show(page, board);
    } catch {
      if (!isHeld()) offline.hidden = false;
    } finally {
      asking = false;
    }
  }

  addEventListener("click", (event) => {
    const button = event.target.closest(BUTTONS);
    if (button && (button.ariaDisabled || document.readyState === "loading")) {
      event.preventDefault();
      disarm(button);
    }
  }, true);
  document.addEventListener("readystatechange", () => {
    live(document).forEach((element) => served.set(element, content(element)));
    document.querySelectorAll("pre").forEach((box) => (box.scrollTop = followed(box)));
    disarmNewcomers();
  }, { once: true });
  addEventListener("pointermove", (event) => {
    if ((event.movementX || event.movementY) && event.target.closest?.("[data-live]")) hold(AIMING_MS);
  });
  addEventListener("pointerdown", (event) => (pressed = event.button === 0));
  for (const name of ["pointerup", "pointercancel", "contextmenu", "blur"]) {
    addEventListener(name, () => {
      if (pressed) hold(AIMING_MS);
      pressed = false;
    });
  }
  addEventListener("keydown", () => hold(AIMING_MS));
  addEventListener("submit", () => hold(PATIENCE_MS));
  // A page that the browser kept for Back shows what was typed, not what is stored.
  addEventListener("pageshow", (event) => event.persisted && location.reload());
  document.addEventListener("visibilitychange", refresh);
  setInterval(refresh, EVERY_MS);
}
