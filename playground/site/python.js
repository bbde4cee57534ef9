// Viz.js cannot measure text. It has ASCII glyph widths only for the exact font name Helvetica.
// It therefore misplaces subscripts, so each one is merged with the adjacent <text> elements.
const SUBSCRIPT_PATTERN = /(<text [^>]* y="([^"]*)"[^>]*>(?:[^<]|<\/?tspan[^>]*>)*)<\/text>\n<text [^>]*(baseline-shift="\w+")[^>]*>([^<]*)<\/text>(?:\n<text [^>]* y="\2"(?![^>]*baseline-shift)[^>]*>([^<]*)<\/text>)?/;

function renderSvg(viz, source) {
  let svg = viz.renderString(source.replaceAll("Helvetica,Arial,sans-serif", "Helvetica"), { format: "svg" });
  while (SUBSCRIPT_PATTERN.test(svg)) svg = svg.replace(SUBSCRIPT_PATTERN, '$1<tspan $3 font-size="11">$4</tspan>$5</text>');
  return svg;
}

// Makes `viz` the package's Graphviz renderer, and returns the Python function from request to response JSON.
export function createRequestHandler(pyodide, viz, importPaths) {
  pyodide.pyimport("sys").path.extend(importPaths);
  const setRenderer = pyodide.runPython(`
from tinygrad_lite.viz import render
lambda render_svg: setattr(render, "renderer", lambda source, file_format, dpi: render_svg(source).encode())
`);
  setRenderer((source) => renderSvg(viz, source));
  return pyodide.pyimport("playground.handlers").handle_json_request;
}
