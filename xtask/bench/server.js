// An HTTP server on the loopback port in argv[2]: a plain one, or the app that the file in argv[3]
// exports. It ends when its stdin closes.
// A line such as `cpu-prof on` switches an in-process tool; the answer is `ok`, or why not.
const http = require('node:http');
const readline = require('node:readline');
const tools = require('./tools.js');

const port = Number(process.argv[2]);
const app = process.argv[3] ? require(process.argv[3]) : (request, response) => response.end('hello\n');
http.createServer(app).listen(port, '127.0.0.1');

let stop;
readline
  .createInterface({ input: process.stdin })
  .on('close', () => process.exit())
  .on('line', async (line) => {
    const [tool, state] = line.split(' ');
    try {
      if (state === 'on') {
        stop = await tools[tool](port);
      } else {
        await stop?.();
        stop = undefined;
      }
      console.log('ok');
    } catch (error) {
      console.log(String(error).split('\n')[0]);
    }
  });
