// The build's last step. It runs Pyodide under Node, to compile the bytecode and precompute the first response.
import { pathToFileURL } from "node:url";

// Node's default handler prints the offending source line, and Pyodide's source is one line of a megabyte.
process.on("uncaughtException", ({ message }) => {
  console.error(message);
  process.exit(1);
});

const temporaryDirectory = process.argv[2];
const importFromSite = (path) => import(pathToFileURL(`${temporaryDirectory}/site/${path}`));
const [{ loadPyodide }, { instance }, { createRequestHandler }] = await Promise.all(
  ["vendor/pyodide.mjs", "vendor/viz.js", "python.js"].map(importFromSite),
);
const pyodide = await loadPyodide();
pyodide.mountNodeFS("/build", temporaryDirectory);
createRequestHandler(pyodide, await instance(), ["/build/python"]);
pyodide.pyimport("playground.bundling").bundle_site("/build/python", "/build/site");
