"use strict";
// Every case is in the page already. This shows one at a time.
{
  const picker = document.getElementById("case"), cases = document.querySelectorAll('[data-test="case"]');
  picker.onchange = () => cases.forEach((element, i) => (element.hidden = i !== picker.selectedIndex));
  picker.nextElementSibling.onclick = () => {
    picker.selectedIndex = (picker.selectedIndex + 1) % cases.length;
    picker.onchange();
  };
  picker.onchange();
}
