// Opens an HTML report and, in DevTools, a CPU profile, and prints what each shows.
// Arguments: Chromium, the page, the profile, and the functions to look up in it.
'use strict';

const { pathToFileURL } = require('node:url');
const { chromium } = require('playwright-core');

const [executablePath, report, profile, ...functions] = process.argv.slice(2);
const LIFETIME_MS = 90_000;

/** The table of DevTools' Performance panel: self time, total time and function. */
async function bottomUp(browser) {
  const page = await browser.newPage({ offline: true, viewport: { width: 1400, height: 1000 } });
  await page.goto('devtools://devtools/bundled/devtools_app.html?panel=timeline');
  await page.locator('input[type=file]').first().setInputFiles(profile);
  // Tips open with the first profile.
  await page.getByText('Keyboard shortcuts for flame chart').waitFor();
  await page.keyboard.press('Escape');
  await page.getByRole('tab', { name: 'Bottom-up' }).click();
  const rows = page.locator('.data-grid-data-grid-node');
  // Only the rows in view exist, so each function is searched for.
  const found = [];
  for (const name of functions) {
    await page.getByRole('textbox', { name: 'Filter' }).last().fill(name);
    found.push(await rows.filter({ visible: true, hasText: name }).first().textContent());
  }
  return found.join('\n');
}

async function main() {
  setTimeout(() => process.exit(1), LIFETIME_MS).unref();
  // Chromium refuses to start as root with its sandbox on.
  const browser = await chromium.launch({ executablePath, chromiumSandbox: process.getuid() !== 0 });
  try {
    const page = await browser.newPage({ offline: true });
    const seen = { errors: [] };
    page.on('pageerror', (error) => seen.errors.push(error.message));
    await page.goto(pathToFileURL(report).href);
    seen.table = await page.locator('details[name=grouping][open]').innerText();
    seen.flame = await page.locator('#flame').getByRole('button').allTextContents();
    seen.devtools = await bottomUp(browser);
    console.log(JSON.stringify(seen));
  } finally {
    await browser.close();
  }
}

main();
