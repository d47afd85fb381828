// Clones text.url, at text.ref, into the workspace, over what an earlier try left.
const command = `set -e
find . -mindepth 1 -delete
git clone --quiet -- "$CLONE_URL" .
[ -z "$CLONE_REF" ] || git -c advice.detachedHead=false checkout --quiet "$CLONE_REF" -- 2>/dev/null ||
  { git fetch --quiet origin "$CLONE_REF" && git checkout --quiet --detach FETCH_HEAD; }`;
try {
  await bash({ command, timeoutMs: 600_000, env: { CLONE_URL: text.url, CLONE_REF: text.ref } });
  await report("");
} catch (error) {
  await report(String(error.output || error.message).slice(-4000));
}
