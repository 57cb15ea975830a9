// The stall table: sorting, and rows that open. Each stall is a tbody of two rows.
/* global byId */
/* exported startTable, showStall */

/**
 * @param {Element} stall
 * @param {boolean} open
 */
function setOpen(stall, open) {
  stall.querySelector('button')?.setAttribute('aria-expanded', String(open));
  stall.querySelector('.more')?.toggleAttribute('hidden', !open);
}

/** @param {string} id */
function showStall(id) {
  const stall = document.getElementById(id);
  if (!stall) return;
  setOpen(stall, true);
  stall.scrollIntoView({ block: 'center' });
  stall.querySelector('button')?.focus({ preventScroll: true });
}

/**
 * @param {HTMLTableElement} table
 * @param {HTMLTableCellElement} head
 */
function sortBy(table, head) {
  const before = head.getAttribute('aria-sort');
  const descending = before ? before === 'ascending' : head.classList.contains('number');
  for (const other of table.querySelectorAll('th')) other.removeAttribute('aria-sort');
  head.setAttribute('aria-sort', descending ? 'descending' : 'ascending');

  const collator = new Intl.Collator('en', { numeric: true });
  /** @param {HTMLTableSectionElement} stall */
  const key = (stall) => {
    const cell = stall.rows[0].cells[head.cellIndex];
    return cell.dataset.key ?? cell.textContent ?? '';
  };
  const sign = descending ? -1 : 1;
  table.append(...[...table.tBodies].sort((a, b) => sign * collator.compare(key(a), key(b))));
}

function startTable() {
  const table = byId('stall-table', HTMLTableElement);
  for (const head of table.querySelectorAll('th')) {
    head.addEventListener('click', () => sortBy(table, head));
  }
  for (const stall of table.tBodies) {
    stall.rows[0].addEventListener('click', () => setOpen(stall, Boolean(stall.rows[1].hidden)));
  }
}
