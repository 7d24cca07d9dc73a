// The review: it fetches each diff as that comes into sight, finishes the counts, filters the files and gathers the ticks.
"use strict";
{
  const LOST = "This could not be fetched. Reload the page.";
  const SHOWN_BOXES = ".file:not([hidden]) input";
  const all = (inside, selector) => [...inside.querySelectorAll(selector)];

  async function ask(review, query) {
    const options = { redirect: "error", headers: { "X-Session-Key": sessionKey() } };
    const answer = await fetch(`${review.dataset.url}?${new URLSearchParams(query)}`, options);
    if (!answer.ok) throw new Error(answer.statusText);
    return answer;
  }

  async function fill(diff, start) {
    const file = diff.closest(".file").id.replace("file-", "");
    const html = await ask(diff.closest(".review"), { file, start }).then((answer) => answer.text(), () => `<p>${LOST}</p>`);
    diff.insertAdjacentHTML("beforeend", html);
    diff.classList.remove("pending");
  }

  const watcher = new IntersectionObserver((entries) => {
    for (const { target, isIntersecting } of entries) {
      if (!isIntersecting || !target.parentElement.open) continue;
      target.dataset.asked = "";
      watcher.unobserve(target);
      fill(target, 0);
    }
  }, { rootMargin: "600px" });

  function showCounts(holder, [added, removed]) {
    holder.querySelector(".counts ins").textContent = added ? `+${added}` : "";
    holder.querySelector(".counts del").textContent = removed ? `−${removed}` : "";
  }

  // A file that turns out to be long is folded, unless the owner has come to it already.
  async function count(review) {
    const [files, links] = [all(review, ".file"), all(review, ".index a")];
    let [counts, known, before] = [[], 0, -1];
    while (known < files.length && known > before) {
      const answer = await ask(review, {}).then((each) => each.json(), () => null);
      if (!answer) return;
      counts = files.map((file) => answer[file.id.replace("file-", "")]);
      [before, known] = [known, counts.filter(Boolean).length];
    }
    const total = [0, 0];
    counts.forEach((each, n) => {
      if (!each) return;
      [files[n], links[n]].forEach((holder) => holder && showCounts(holder, each));
      if (each[0] + each[1] > review.dataset.long && files[n].querySelector(".pending")) files[n].open = false;
      each.forEach((lines, side) => (total[side] += lines));
    });
    showCounts(review.querySelector(".sum"), total);
    delete review.dataset.uncounted;
  }

  function gather(review) {
    const form = review.querySelector(".review-bar form");
    if (!form) return;
    const ticked = all(review, ".file input:checked");
    const shown = all(review, SHOWN_BOXES);
    form.elements.files.value = ticked.map((box) => box.value).join(" ");
    form.querySelector(".all").checked = shown.length > 0 && shown.every((box) => box.checked);
    form.querySelector(".all").indeterminate = !form.querySelector(".all").checked && shown.some((box) => box.checked);
    const button = form.querySelector("button");
    button.disabled = !ticked.length;
    button.textContent = ticked.length ? `Take back ${ticked.length} file${ticked.length > 1 ? "s" : ""}…` : "Take back…";
  }

  function filter(review, text) {
    const files = all(review, ".file");
    all(review, ".index a").forEach((link, n) => {
      link.hidden = files[n].hidden = !link.title.toLowerCase().includes(text.trim().toLowerCase());
    });
  }

  // The file that the owner jumped to stays in its place while those above it arrive, until they scroll on.
  let goal = null;
  const keeper = new ResizeObserver(() => goal?.scrollIntoView());
  for (const name of ["wheel", "pointerdown", "keydown"]) addEventListener(name, () => (goal = null), { passive: true });

  // A task's page gets its review only when the task ends.
  function begin() {
    for (const review of all(document, ".review:not(.begun)")) {
      review.classList.add("begun");
      all(review, ".file[open] .pending").forEach((diff) => watcher.observe(diff));
      keeper.observe(review.querySelector(".files"));
      if ("uncounted" in review.dataset) count(review);
      gather(review);
    }
  }

  addEventListener("DOMContentLoaded", () => {
    begin();
    new MutationObserver(begin).observe(document.getElementById("content"), { childList: true });
  });
  addEventListener("toggle", ({ target }) => {
    const diff = target.matches(".review .file[open]") && target.querySelector(".pending");
    if (!diff || "asked" in diff.dataset) return;
    watcher.unobserve(diff);
    watcher.observe(diff);
  }, true);
  addEventListener("input", ({ target }) => {
    const review = target.closest(".review");
    if (!review) return;
    if (target.matches(".filter")) filter(review, target.value);
    if (target.matches(".all")) all(review, SHOWN_BOXES).forEach((box) => (box.checked = target.checked));
    gather(review);
  });
  addEventListener("change", ({ target }) => {
    if (target.matches(".review-choice select") && target.value !== "custom") target.form.requestSubmit();
  });
  addEventListener("click", (event) => {
    const more = event.target.closest(".review .more");
    if (more) {
      fill(more.parentElement, more.dataset.start);
      more.remove();
    }
    const link = event.target.closest(".review .index a");
    if (link) {
      goal = document.getElementById(link.hash.slice(1));
      goal.open = true;
    }
    if (event.target.closest("[data-back]") && history.length > 1) {
      event.preventDefault();
      history.back();
    }
  });
}
