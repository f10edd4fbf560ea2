"""What is done to a subject. A scenario is an async function of the subject's module, a scratch folder and sizes.

It returns figures by name. A figure is one sample, or a list of them.
"""
