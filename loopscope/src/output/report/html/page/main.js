// Sets up those parts that the page has.
/* global startCharts, startTable, FlameGraph */

if (document.getElementById('charts')) startCharts();
if (document.getElementById('stall-table')) startTable();
if (document.getElementById('flame')) new FlameGraph();
