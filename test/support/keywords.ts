export const PIPELINED = { vars: { ansible_pipelining: true } };

/** Keywords for a task whose Python has greenlet. */
export function withLibraries() {
  if (!process.env.PYTHON_LIBRARIES) throw new Error("this needs `scripts/with-tools libraries`");
  return { vars: { ansible_python_interpreter: process.env.PYTHON_LIBRARIES } };
}
