const PYTHON = "{{ ansible_python_interpreter }}";
export const WRAPPER_HEADER = "#!/usr/bin/env python3\n_ANSIBALLZ_WRAPPER = True";

/** Has every sign of a hung module but its origin: it has written plenty, printed a result and joins a thread at exit. */
export const impostor = (mark, header = "", seconds = 3600) => `${header}
import os, signal, threading
released = threading.Event()
signal.signal(signal.SIGUSR1, lambda *_: released.set())
with open(os.devnull, "w") as sink:
    sink.write("x" * 200000)
def linger():
    with open("${mark}", "w") as file:
        file.write(str(os.getpid()))
    released.wait(${seconds})
    open("${mark}.done", "w").close()
print('{"changed": true, "padding": "%s"}' % ("x" * 200), flush=True)
threading.Thread(target=linger).start()
`;

const fedByPlugin = (through) => (_, code) => ({ feed_python: { through, python: PYTHON, code: code() } });

/** Tasks that run an impostor. `code(header)` gives its source, and `id` keeps its files apart from another's. */
export const LOOK_ALIKES = {
  "a WANT_JSON module": (box, code, id) => {
    box.write(`library/old_${id}.py`, code("#!/usr/bin/python\n# WANT_JSON"));
    return { [`old_${id}`]: {} };
  },
  "a binary module that runs Python": (box, code, id) => {
    const script = box.write(`${id}/AnsiballZ_binary.py`, code());
    box.write(`library/binary_${id}`, `#!/bin/sh\nexec python3 ${script}\n\0`, 0o755);
    return { [`binary_${id}`]: {} };
  },
  "a Python script that `command` runs": (box, code, id) => ({
    command: `${PYTHON} ${box.write(`${id}/AnsiballZ_kept.py`, code(WRAPPER_HEADER))}`,
  }),
  "a bare Python that `command` feeds": (_, code) => ({ command: { cmd: PYTHON, stdin: code() } }),
  "a bare Python under `shell`, in the words of a pipelined module": (_, code) => ({
    shell: { cmd: `${PYTHON} && sleep 0`, stdin: code() },
  }),
  "a Python `script` named like a module": (box, code, id) => ({
    script: { cmd: box.write(`${id}/AnsiballZ_script.py`, code("#!/usr/bin/env python3")), executable: PYTHON },
  }),
  "a `script` that turns into a bare Python": (box, code, id) => ({
    script: box.write(`${id}/python3`, `#!/bin/sh\nexec python3 <${box.write(`${id}/code.py`, code())}\n`),
  }),
  "a wrapper's copy that `raw` runs": (box, code, id) => ({
    raw: `${PYTHON} ${box.write(`${id}/AnsiballZ_kept.py`, code(WRAPPER_HEADER))}`,
  }),
  "a bare Python that `raw` starts": (box, code, id) => ({
    raw: box.write(`${id}/python3`, `#!/bin/sh\nexec python3 <${box.write(`${id}/code.py`, code())}\n`, 0o755),
  }),
  "a bare Python that a plugin starts": fedByPlugin("subprocess"),
  "a bare Python that a plugin starts through a shell": fedByPlugin("shell"),
  "a bare Python that a plugin starts through the connection, as Ansible starts a pipelined module":
    fedByPlugin("connection"),
  "a bare Python in a `raw` pipeline": (box, code, id) => ({
    raw: `cat ${box.write(`${id}/code.py`, code())} | ${PYTHON} && sleep 0`,
  }),
  "a bare Python under a second shell in `raw`": (box, code, id) => ({
    raw: `cat ${box.write(`${id}/code.py`, code())} | sh -c '${PYTHON} && sleep 0'`,
  }),
};
