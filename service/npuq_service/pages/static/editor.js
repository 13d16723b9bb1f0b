// The submit form: line numbers, Ctrl+Enter, and no draft sent to where it would be lost.

const LINE_PIXELS = 20;

function number(box) {
  const text = box.querySelector("textarea");
  const gutter = Object.assign(document.createElement("pre"), { className: "gutter", ariaHidden: true });
  const errors = box.dataset.errors.split(" ").filter(Boolean).map(Number);
  const countLines = () => text.value.split("\n").length;
  const lines = countLines();
  // Only those in view, since a file may have very many.
  const draw = () => {
    const [total, first] = [countLines(), Math.floor(text.scrollTop / LINE_PIXELS)];
    const length = Math.min(total - first, Math.ceil(text.clientHeight / LINE_PIXELS) + 1);
    const labels = Array.from({ length }, (_, index) => {
      const line = first + index + 1;
      const isBlamed = total === lines && errors.includes(line);
      return [Object.assign(document.createElement(isBlamed ? "mark" : "span"), { textContent: line }), "\n"];
    });
    gutter.replaceChildren(...labels.flat());
    gutter.scrollTop = text.scrollTop % LINE_PIXELS;
  };
  box.append(gutter);
  if (errors.length) text.scrollTop = (errors[0] - 6) * LINE_PIXELS;
  for (const type of ["input", "scroll"]) text.addEventListener(type, draw);
  new ResizeObserver(draw).observe(text);
}

async function send(event) {
  const form = event.currentTarget;
  const notice = form.querySelector("#not-sent");
  event.preventDefault();
  const response = await fetch(form.action, { signal: AbortSignal.timeout(10_000) }).catch(() => null);
  const page = response?.ok && new DOMParser().parseFromString(await response.text(), "text/html");
  if (page && !response.redirected) {
    form.elements.csrf.value = page.querySelector("[name=csrf]").value; // there may have been a new sign-in
    notice.hidden = true;
    return form.submit();
  }
  const reason = page ? page.querySelector("main .alert")?.textContent : "The service does not answer. Try again.";
  notice.querySelector("span").textContent = reason ?? "You are signed out.";
  notice.querySelector("a").hidden = !page;
  notice.hidden = false;
  notice.scrollIntoView({ block: "nearest" });
}

const form = document.querySelector(".editor");
document.querySelectorAll(".numbered").forEach(number);
form?.addEventListener("submit", send);
form?.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) form.requestSubmit();
});
