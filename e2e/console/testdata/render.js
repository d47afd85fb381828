// Runs in the page, and returns what each renderer makes of text.
async (text) => {
  const { exact } = await import("/assets/lib/text.js");
  const { highlight } = await import("/assets/lib/highlight.js");
  const { markdown } = await import("/assets/lib/markdown.js");
  const { drawRequest } = await import("/assets/session/approval.js");
  const key = JSON.stringify(text);
  return {
    Exact: exact(text).textContent,
    Script: highlight(text).textContent,
    Message: markdown(text).textContent,
    Approval: drawRequest({ agent: 0, helper: "bash", args: `[{${key}: "first", ${key}: "second"}]` }).textContent,
  };
}
