// What every admin page does: tell the time zone, send the session's key and token, count what waits, and label the cells of a list.
"use strict";
// See auth/sessions.py. It is read anew each time, since another tab may have signed in.
const sessionKey = () => localStorage.getItem("hermesbridge_key") ?? "none";
{
  const EVERY_MS = 5000;
  const countUrl = document.currentScript.dataset.waiting;
  const title = document.title;

  document.cookie = `hermesbridge_zone=${Intl.DateTimeFormat().resolvedOptions().timeZone}; path=/admin/; max-age=31536000; samesite=lax`;

  // Only a form that is posted has a token. Signing in in another tab ends the one that this page came with.
  addEventListener("formdata", (event) => {
    if (!event.formData.has("csrfmiddlewaretoken")) return;
    const token = document.cookie.match(/(?:^|; )hermesbridge_csrf=(\w+)/)?.[1];
    if (token) event.formData.set("csrfmiddlewaretoken", token);
    event.formData.set("_session_key", sessionKey());
  }, true);

  // Django's own widgets ask through jQuery.
  addEventListener("DOMContentLoaded", () => {
    window.django?.jQuery?.ajaxPrefilter((_options, _given, request) => {
      request.setRequestHeader("X-Session-Key", sessionKey());
    });
  });

  // It goes on in a hidden tab, whose title is all that the owner sees of it.
  async function count() {
    const options = { redirect: "error", headers: { "X-Session-Key": sessionKey() }, signal: AbortSignal.timeout(EVERY_MS) };
    const { waiting } = await fetch(countUrl, options).then((answer) => answer.json()).catch(() => ({}));
    document.title = waiting ? `(${waiting}) ${title}` : title;
    const entry = document.querySelector('#menu a[href$="/approval/"]');
    if (waiting) entry?.setAttribute("data-count", waiting);
    else entry?.removeAttribute("data-count");
  }

  // A question answers a POST. Back to it would make the browser offer to send the form again.
  addEventListener("DOMContentLoaded", () => {
    const question = document.querySelector(".opens-more");
    if (question) history.replaceState(null, "", question.elements.next.value);
  });

  addEventListener("DOMContentLoaded", () => {
    const names = [...document.querySelectorAll("#result_list thead .text")].map((head) => head.textContent.trim());
    document.querySelectorAll("#result_list tbody :is(td, th)").forEach((cell) => (cell.dataset.label = names[cell.cellIndex] ?? ""));
  });

  if (countUrl) {
    count();
    setInterval(count, EVERY_MS);
  }
}
