// Stands in for PM2's daemon: its title and its pid file are all that names an app.
'use strict';

const { spawn } = require('node:child_process');
const fs = require('node:fs');

const [home, script] = process.argv.slice(2);
process.title = `PM2 v6.0.0: God Daemon (${home})`;
fs.mkdirSync(`${home}/pids`, { recursive: true });
const app = spawn(process.execPath, [script], { stdio: 'inherit' });
fs.writeFileSync(`${home}/pids/shop-0.pid`, String(app.pid));
