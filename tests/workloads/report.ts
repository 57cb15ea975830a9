// Compiled by the tests of source maps, which look for the comments at the ends of lines.

interface Report {
  rows: number;
}

function countRows(ms: number): number {
  const end: number = Date.now() + ms;
  let rows = 0;
  while (Date.now() < end) rows += 1; // the hot line
  return rows;
}

const renderReport = (ms: number): Report => {
  return { rows: countRows(ms) }; // its caller
};

export function handle(ms: number): number {
  return renderReport(ms).rows;
}
