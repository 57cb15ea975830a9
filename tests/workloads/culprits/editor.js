// Drives TypeScript's language server as an editor does, and greets with the server's pid.
// The server is a child process. The arguments are a folder, and Node flags for the server.
'use strict';

const { spawn } = require('node:child_process');
const { EventEmitter, once } = require('node:events');
const path = require('node:path');
const readline = require('node:readline');
const { now, say } = require('../protocol');

const [folder, ...flags] = process.argv.slice(2);
const file = path.join(folder, 'settings.ts');
const program = [require.resolve('typescript/lib/tsserver.js'), '--disableAutomaticTypingAcquisition'];
const server = spawn(process.execPath, [...flags, ...program], { stdio: ['pipe', 'pipe', 'inherit'] });
server.on('exit', (status) => process.exit(status));

const responses = new EventEmitter();
readline.createInterface({ input: server.stdout }).on('line', (line) => {
  const message = line.startsWith('{') ? JSON.parse(line) : {};
  if (message.type === 'response') responses.emit(message.command, message);
});

let seq = 0;
async function ask(command, args) {
  server.stdin.write(`${JSON.stringify({ seq: ++seq, type: 'request', command, arguments: args })}\n`);
  const [response] = await once(responses, command);
  if (!response.success) throw new Error(response.message);
  return response.body;
}

/** For each misspelt property, the server looks through all the others for one to suggest. */
function misspeltSource() {
  const lines = (count, line) => Array.from({ length: count }, (_, i) => line(i)).join('\n');
  const properties = lines(1000, (i) => `maximumNumberOfConnectionsForShard${i}: number;`);
  const uses = lines(100, (i) => `settings.maximumNumberOfConectionsForShard${999 - i};`);
  return `declare const settings: {\n${properties}\n};\n${uses}\n`;
}

const commands = {
  async prepare() {
    await ask('compilerOptionsForInferredProjects', { options: { lib: ['es5'], types: [] } });
    await ask('updateOpen', { openFiles: [{ file, fileContent: misspeltSource() }] });
    await ask('syntacticDiagnosticsSync', { file });
    return {};
  },
  async work() {
    const start = now();
    const errors = await ask('semanticDiagnosticsSync', { file });
    return { start_ns: start, duration_ns: now() - start, errors: errors.length };
  },
};

ask('status').then(() => {
  const lines = readline.createInterface({ input: process.stdin });
  lines.on('line', async (name) => say(await commands[name]()));
  lines.on('close', () => server.stdin.end());
  say({ pid: server.pid });
});
