// Opens an HTML report and, in DevTools, a CPU profile, and prints what each shows.
// Arguments: Chromium, the page and the profile.
'use strict';

const { pathToFileURL } = require('node:url');
const { chromium } = require('playwright-core');

const [executablePath, report, profile] = process.argv.slice(2);
const LIFETIME_MS = 90_000;

async function main() {
  setTimeout(() => process.exit(1), LIFETIME_MS).unref();
  // Chromium refuses to start as root with its sandbox on.
  const browser = await chromium.launch({ executablePath, chromiumSandbox: process.getuid() !== 0 });
  try {
    const page = await browser.newPage({ offline: true });
    const seen = { errors: [] };
    page.on('pageerror', (error) => seen.errors.push(error.message));
    await page.goto(pathToFileURL(report).href);
    seen.section = await page.locator('#profile').innerText();
    seen.flame = await page.locator('#flame').getByRole('button').allTextContents();
    console.log(JSON.stringify(seen));
  } finally {
    await browser.close();
  }
}

main();
