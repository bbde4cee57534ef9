// Python runs in this worker, so that the page stays responsive while it loads and computes.
import { loadPyodide } from "./vendor/pyodide.mjs";
import { instance } from "./vendor/viz.js";
import { createRequestHandler } from "./python.js";

const STAGE_COUNT = 6;
let completedStageCount = 0;

function reportProgress(result) {
  postMessage({ progress: ++completedStageCount / STAGE_COUNT });
  return result;
}

async function fetchArchive(name) {
  const response = await fetch(new URL(`vendor/${name}`, import.meta.url));
  if (!response.ok) throw new Error(`${name} could not be fetched`);
  return new Uint8Array(await response.arrayBuffer());
}

async function startPython() {
  const downloads = [loadPyodide(), instance(), fetchArchive("numpy.zip"), fetchArchive("packages.zip")];
  const [pyodide, viz, numpy, packages] = await Promise.all(downloads.map((promise) => promise.then(reportProgress)));
  pyodide.unpackArchive(numpy, "zip", { extractDir: "/numpy" });
  pyodide.FS.writeFile("/packages.zip", packages);
  return reportProgress(createRequestHandler(pyodide, viz, ["/packages.zip", "/numpy"]));
}

const handlerPromise = startPython();
onmessage = async ({ data: request }) => {
  try {
    const handleJsonRequest = await handlerPromise;
    postMessage({ response: JSON.parse(handleJsonRequest(JSON.stringify(request))) });
  } catch (error) {
    const message = `That could not be worked out: ${String(error.message).trim().split("\n").at(-1)}`;
    postMessage({ response: { error: { field: "page", message } } });
  }
};
