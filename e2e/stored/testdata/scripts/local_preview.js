const patch = ["--- a/greeting.txt", "+++ b/greeting.txt", "@@ -1 +1 @@", "-hello", "+hello, world", ""];
return applyPatch(patch.join("\n"), { preview: true });
