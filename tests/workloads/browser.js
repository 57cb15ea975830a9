// Uses a report as a reader would, in headless Chromium and offline, and prints what it saw.
// Arguments: Chromium, the page, and a word to search the flame graph for.
'use strict';

const { pathToFileURL } = require('node:url');
const { chromium } = require('playwright-core');

const [executablePath, file, word] = process.argv.slice(2);
const LIFETIME_MS = 90_000;

async function useTable(page) {
  const rows = page.locator('#stall-table > tbody');
  const culprits = () => rows.locator('td.wraps code').allInnerTexts();
  const longestFirst = await culprits();
  await page.getByRole('button', { name: 'Length' }).click();
  const shortestFirst = await culprits();
  const row = rows.filter({ hasText: word }).first();
  const closed = await row.innerText();
  await row.getByRole('button').press('Enter');
  return { longestFirst, shortestFirst, closed, opened: await row.innerText() };
}

async function useChart(page) {
  const figure = page.locator('figure').first();
  await figure.getByRole('img').press('End');
  const marks = await figure.locator('.plot .mark').count();
  return { marks, readout: await figure.getByRole('status').innerText() };
}

async function useFlameGraph(page) {
  const graph = page.locator('#flame');
  const box = graph.getByRole('button', { name: word }).first();
  const share = async () => (await box.boundingBox()).width / (await graph.boundingBox()).width;
  const names = () => graph.getByRole('button').allTextContents();
  const seen = { names: await names(), share: await share() };

  await box.hover();
  seen.hovered = await page.locator('#flame-readout').innerText();
  await box.click();
  seen.zoomedShare = await share();
  await page.keyboard.press('Escape');
  seen.resetShare = await share();
  await page.keyboard.press('ArrowDown');
  seen.movedTo = await page.locator(':focus').textContent();
  await page.keyboard.press('/');
  await page.keyboard.type(word.toUpperCase());
  seen.matches = await graph.locator('.match').allTextContents();
  seen.found = await page.locator('#flame-found').innerText();
  await page.locator('.culprits li', { hasText: word }).getByRole('link').click();
  seen.filteredNames = await names();
  return seen;
}

async function main() {
  setTimeout(() => process.exit(1), LIFETIME_MS).unref();
  // Chromium refuses to start as root with its sandbox on.
  const browser = await chromium.launch({ executablePath, chromiumSandbox: process.getuid() !== 0 });
  try {
    const page = await browser.newPage({ offline: true });
    const seen = { errors: [], requests: [] };
    page.on('console', (message) => seen.errors.push(message.text()));
    page.on('pageerror', (error) => seen.errors.push(error.message));
    page.on('request', (request) => seen.requests.push(request.url()));
    await page.goto(pathToFileURL(file).href);

    seen.verdict = await page.locator('h1').innerText();
    seen.chart = await useChart(page);
    seen.table = await useTable(page);
    seen.flame = await useFlameGraph(page);
    seen.images = await page.locator('img').count();
    await page.setViewportSize({ width: 360, height: 700 });
    seen.phoneWidth = await page.locator('html').evaluate((root) => root.scrollWidth);
    console.log(JSON.stringify(seen));
  } finally {
    await browser.close();
  }
}

main();
