// Notes the state of the workspace's files, for changes.js to compare with.
await __markWorkspace();
await report(true);
