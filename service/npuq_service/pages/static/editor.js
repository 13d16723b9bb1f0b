// Puts Ace in the place of a text area, which still holds the text that is sent.

const ANNOTATIONS = { error: "error", warning: "warning", note: "info" };

ace.config.set("useStrictCSP", true);

export function addEditor(box) {
  const area = box.querySelector("textarea");
  const place = box.appendChild(document.createElement("div"));
  const editor = ace.edit(place, {
    value: area.value,
    mode: /\.py$|^$/.test(box.dataset.path) ? "ace/mode/python" : "ace/mode/text",
    theme: { cssClass: "plain" },
    placeholder: area.placeholder,
    enableKeyboardAccessibility: true, // Enter goes in, and Escape comes out, since Tab indents.
    textInputAriaLabel: area.ariaLabel,
    newLineMode: "unix",
    showFoldWidgets: false,
    showPrintMargin: false,
    useWorker: false,
  });
  editor.renderer.scroller.ariaLabel = `Edit ${area.ariaLabel}`;
  area.hidden = true;
  area.ariaLabel = null;
  editor.on("change", () => {
    area.value = editor.getValue();
    area.dispatchEvent(new Event("input", { bubbles: true }));
  });
  const marks = JSON.parse(box.dataset.marks);
  editor.session.setAnnotations(
    marks.map(({ line, severity, message }) => ({ row: line - 1, text: message, type: ANNOTATIONS[severity] ?? "error" })),
  );
  if (marks.length) {
    editor.resize(true);
    editor.gotoLine(marks[0].line, 0, false);
    editor.scrollToLine(marks[0].line - 1, true, false);
  }
}
