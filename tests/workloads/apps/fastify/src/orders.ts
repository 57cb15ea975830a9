interface Order {
  id: number;
  title: string;
}

const orders: Order[] = Array.from({ length: 12_000 }, (_, id) => ({ id, title: `Order ${(id * 7919) % 12_007}` }));

export function rank(): Order[] {
  return orders.toSorted((a, b) => a.title.localeCompare(b.title, 'en', { numeric: true })); // planted
}
