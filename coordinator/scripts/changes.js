// Reports how the workspace's files differ from what mark.js noted.
await report(await __workspaceChanges());
