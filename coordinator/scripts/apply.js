// Applies the previewed patch in text.data. A refusal is reported rather than
// thrown, so that the model gets all of it.
await report(
  await __applyPreview({ label: "", data: text.data }).then(
    (summary) => ({ summary }),
    (/** @type {Error} */ error) => ({ refusal: error.message.replace("__applyPreview: ", "") }),
  ),
);
