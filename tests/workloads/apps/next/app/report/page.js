// The fault is the size of the page. Nearly all of the time goes to React's rendering of it.
import { createElement } from 'react';

export const dynamic = 'force-dynamic';

const rows = Array.from({ length: 12_000 }, (_, id) =>
  createElement('tr', { key: id }, createElement('td', null, id), createElement('td', null, `Order ${id}`)),
);

export default function Report() {
  return createElement('table', null, createElement('tbody', null, rows));
}
