"""The web page's Python code, which runs in the browser under Pyodide."""
